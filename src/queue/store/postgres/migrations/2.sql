ALTER TABLE deliveries ADD COLUMN order_key TEXT COLLATE "C";
ALTER TABLE deliveries ADD COLUMN on_stuck TEXT COLLATE "C";
ALTER TABLE deliveries ADD COLUMN turn BIGINT;
ALTER TABLE deliveries ADD COLUMN notify_upstream TEXT COLLATE "C";
ALTER TABLE deliveries ADD COLUMN notify_path TEXT COLLATE "C";
ALTER TABLE deliveries ADD COLUMN notify_max_age BIGINT;
CREATE INDEX by_sequence ON deliveries (upstream, order_key, turn, number) WHERE turn IS NOT NULL;
DROP INDEX by_due;
CREATE INDEX by_due ON deliveries (upstream, due_at) WHERE status = 'queued' AND coalesce(turn, 1) = 1;
CREATE TABLE first_tries (
  upstream TEXT COLLATE "C" NOT NULL,
  order_key TEXT COLLATE "C" NOT NULL,
  number BIGINT NOT NULL,
  owner BIGINT NOT NULL,
  began_at BIGINT NOT NULL,
  PRIMARY KEY (upstream, order_key)
);
CREATE TABLE grants (name TEXT COLLATE "C" PRIMARY KEY, sealed BYTEA NOT NULL, owner BIGINT);
