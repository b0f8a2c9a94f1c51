-- Order, results and rotated refresh tokens.

ALTER TABLE deliveries ADD COLUMN order_key TEXT;
ALTER TABLE deliveries ADD COLUMN on_stuck TEXT;
-- 1 for the delivery whose turn it is, 0 for those behind it, and null for one that is in no sequence.
ALTER TABLE deliveries ADD COLUMN turn BIGINT;
ALTER TABLE deliveries ADD COLUMN notify_upstream TEXT;
ALTER TABLE deliveries ADD COLUMN notify_path TEXT;
ALTER TABLE deliveries ADD COLUMN notify_max_age BIGINT;

CREATE INDEX by_sequence ON deliveries (upstream, order_key, turn, number) WHERE turn IS NOT NULL;
-- Without those that wait for their turn, so that no claim wades through them.
DROP INDEX by_due;
CREATE INDEX by_due ON deliveries (upstream, due_at) WHERE status = 'queued' AND coalesce(turn, 1) = 1;

-- Try-first requests that have their sequence's turn, and are not stored as deliveries.
CREATE TABLE first_tries (
  upstream TEXT NOT NULL,
  order_key TEXT NOT NULL,
  number BIGINT NOT NULL,
  owner BIGINT NOT NULL,
  began_at BIGINT NOT NULL,
  PRIMARY KEY (upstream, order_key)
) WITHOUT ROWID;

-- One row for each configured refresh token. `owner` is the instance that is refreshing it.
CREATE TABLE grants (name TEXT PRIMARY KEY, sealed BLOB NOT NULL, owner BIGINT) WITHOUT ROWID;
