-- Times are milliseconds since 1970, and flags are 0 or 1.

CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);

CREATE TABLE deliveries (
  number INTEGER PRIMARY KEY,
  id TEXT NOT NULL,
  upstream TEXT NOT NULL,
  method TEXT NOT NULL,
  batch TEXT,
  key TEXT,
  accepted_at BIGINT NOT NULL,
  max_age BIGINT NOT NULL,
  -- Keyed digests, by which a repeated request is recognised.
  name_digest BLOB,
  content_digest BLOB,

  version BIGINT NOT NULL,
  status TEXT NOT NULL,
  reason TEXT,
  path TEXT NOT NULL,
  origin TEXT,
  repeatable BIGINT NOT NULL,
  edited BIGINT NOT NULL,
  body_size BIGINT NOT NULL,
  reply_size BIGINT NOT NULL,
  last_status BIGINT NOT NULL,
  runs BIGINT NOT NULL,
  due_at BIGINT,
  expires_at BIGINT NOT NULL,
  changed_at BIGINT NOT NULL,
  awaits_host BIGINT NOT NULL,
  owner BIGINT,

  under_way BIGINT,
  attempts BIGINT NOT NULL,
  generated_key TEXT,
  not_before BIGINT,
  maybe_processed BIGINT,
  in_doubt BIGINT
);

CREATE UNIQUE INDEX by_name ON deliveries (name_digest) WHERE name_digest IS NOT NULL;
CREATE INDEX by_key ON deliveries (key, number) WHERE key IS NOT NULL;
CREATE INDEX by_status ON deliveries (status, number);
CREATE INDEX by_upstream ON deliveries (upstream, status, number);
CREATE INDEX by_batch ON deliveries (batch, status, number) WHERE batch IS NOT NULL;
CREATE INDEX by_cause ON deliveries (upstream, reason, last_status, number) WHERE status = 'needs_attention';
CREATE INDEX by_due ON deliveries (upstream, due_at) WHERE status = 'queued';
CREATE INDEX by_expiry ON deliveries (expires_at) WHERE status = 'queued';
CREATE INDEX by_end ON deliveries (changed_at) WHERE status IN ('delivered', 'discarded');
CREATE INDEX awaiting_host ON deliveries (upstream) WHERE status = 'queued' AND awaits_host = 1;
CREATE INDEX parked ON deliveries (batch) WHERE status = 'queued' AND due_at IS NULL;

-- Apart from the state, so that a change of state does not rewrite a body.
CREATE TABLE requests (number INTEGER PRIMARY KEY, path TEXT NOT NULL, envelope BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE edits (number INTEGER PRIMARY KEY, path TEXT NOT NULL, envelope BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE replies (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL);

CREATE TABLE attempts (
  number BIGINT NOT NULL,
  attempt BIGINT NOT NULL,
  at BIGINT NOT NULL,
  took BIGINT NOT NULL,
  status BIGINT,
  class TEXT,
  error TEXT,
  PRIMARY KEY (number, attempt)
) WITHOUT ROWID;

CREATE TABLE history (
  number BIGINT NOT NULL,
  version BIGINT NOT NULL,
  at BIGINT NOT NULL,
  action TEXT NOT NULL,
  detail TEXT,
  PRIMARY KEY (number, version)
) WITHOUT ROWID;

-- Kept in step with deliveries, so that counting a million takes no time. The batch '' counts all.
CREATE TABLE totals (
  batch TEXT NOT NULL,
  upstream TEXT NOT NULL,
  status TEXT NOT NULL,
  reason TEXT NOT NULL,
  last_status BIGINT NOT NULL,
  count BIGINT NOT NULL,
  bytes BIGINT NOT NULL,
  PRIMARY KEY (batch, upstream, status, reason, last_status)
) WITHOUT ROWID;

CREATE TABLE holds (kind TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (kind, name)) WITHOUT ROWID;
