-- Hosts, callers and operators, and what the console needs to act, count and search.

-- `name:port`, if the request named its host.
ALTER TABLE deliveries ADD COLUMN host TEXT;
ALTER TABLE deliveries ADD COLUMN caller TEXT;
ALTER TABLE history ADD COLUMN operator TEXT;

CREATE INDEX by_host ON deliveries (host, status, number) WHERE host IS NOT NULL;
-- By flow, so that no claim wades through the backlog of another host or another caller.
DROP INDEX by_due;
CREATE INDEX by_due ON deliveries (upstream, (coalesce(host, '') || ' ' || coalesce(caller, '')), due_at)
  WHERE status = 'queued' AND coalesce(turn, 1) = 1 AND due_at IS NOT NULL;
DROP INDEX awaiting_host;
CREATE INDEX awaiting_host ON deliveries (upstream, host) WHERE status = 'queued' AND awaits_host = 1;

-- Kept in step with deliveries, for each host that has any unfinished.
CREATE TABLE backlogs (
  upstream TEXT NOT NULL,
  host TEXT NOT NULL,
  queued BIGINT NOT NULL,
  needs_attention BIGINT NOT NULL,
  PRIMARY KEY (upstream, host)
) WITHOUT ROWID;

-- Console sessions that were ended before they expired.
CREATE TABLE sign_outs (session TEXT PRIMARY KEY, expires_at BIGINT NOT NULL) WITHOUT ROWID;

-- The order in which lines of history were committed, for the snapshots of groups.
ALTER TABLE history ADD COLUMN revision BIGINT;
CREATE TABLE revisions (latest BIGINT NOT NULL);
INSERT INTO revisions VALUES (0);

-- The order key as its caller gave it. `order_key` also has the host and the caller.
ALTER TABLE deliveries ADD COLUMN order_name TEXT;
UPDATE deliveries SET order_name = order_key WHERE order_key IS NOT NULL;
CREATE INDEX by_order ON deliveries (order_name, number) WHERE order_name IS NOT NULL;

ALTER TABLE totals ADD COLUMN purged BIGINT NOT NULL DEFAULT 0;

-- When each batch's first and latest deliveries were accepted.
CREATE TABLE batches (name TEXT PRIMARY KEY, first_at BIGINT NOT NULL, last_at BIGINT NOT NULL) WITHOUT ROWID;
INSERT INTO batches SELECT batch, min(accepted_at), max(accepted_at) FROM deliveries WHERE batch IS NOT NULL GROUP BY batch;
CREATE INDEX batches_by_age ON batches (first_at, name);

-- One index in place of two, since a scattered key costs a page of each. Equal digests have equal keys.
DROP INDEX by_name;
DROP INDEX by_key;
CREATE UNIQUE INDEX by_key ON deliveries (key, name_digest) WHERE key IS NOT NULL;
