ALTER TABLE deliveries ADD COLUMN host TEXT COLLATE "C";
ALTER TABLE deliveries ADD COLUMN caller TEXT COLLATE "C";
ALTER TABLE history ADD COLUMN operator TEXT COLLATE "C";
CREATE INDEX by_host ON deliveries (host, status, number) WHERE host IS NOT NULL;
DROP INDEX by_due;
CREATE INDEX by_due ON deliveries (upstream, (coalesce(host, '') || ' ' || coalesce(caller, '')), due_at)
  WHERE status = 'queued' AND coalesce(turn, 1) = 1 AND due_at IS NOT NULL;
DROP INDEX awaiting_host;
CREATE INDEX awaiting_host ON deliveries (upstream, host) WHERE status = 'queued' AND awaits_host = 1;
CREATE TABLE backlogs (
  upstream TEXT COLLATE "C" NOT NULL,
  host TEXT COLLATE "C" NOT NULL,
  queued BIGINT NOT NULL,
  needs_attention BIGINT NOT NULL,
  PRIMARY KEY (upstream, host)
);
CREATE TABLE sign_outs (session TEXT COLLATE "C" PRIMARY KEY, expires_at BIGINT NOT NULL);
ALTER TABLE history ADD COLUMN revision BIGINT;
CREATE TABLE revisions (latest BIGINT NOT NULL);
INSERT INTO revisions VALUES (0);
ALTER TABLE deliveries ADD COLUMN order_name TEXT COLLATE "C";
UPDATE deliveries SET order_name = order_key WHERE order_key IS NOT NULL;
CREATE INDEX by_order ON deliveries (order_name, number) WHERE order_name IS NOT NULL;
ALTER TABLE totals ADD COLUMN purged BIGINT NOT NULL DEFAULT 0;
CREATE TABLE batches (name TEXT COLLATE "C" PRIMARY KEY, first_at BIGINT NOT NULL, last_at BIGINT NOT NULL);
INSERT INTO batches SELECT batch, min(accepted_at), max(accepted_at) FROM deliveries WHERE batch IS NOT NULL GROUP BY batch;
CREATE INDEX batches_by_age ON batches (first_at, name);
DROP INDEX by_name;
DROP INDEX by_key;
CREATE UNIQUE INDEX by_key ON deliveries (key, name_digest) WHERE key IS NOT NULL;
