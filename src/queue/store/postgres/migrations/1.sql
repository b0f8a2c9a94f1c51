-- Each file here makes the same tables as its twin in sqlite/migrations, which explains them.

-- An instance's claims are its own until `expires_at`, which it keeps moving.
CREATE TABLE instances (id BIGINT PRIMARY KEY, expires_at BIGINT NOT NULL, upstreams TEXT NOT NULL, serving BOOLEAN NOT NULL);

CREATE TABLE settings (name TEXT COLLATE "C" PRIMARY KEY, value BYTEA NOT NULL);
CREATE TABLE deliveries (
  number BIGINT PRIMARY KEY, id TEXT COLLATE "C" NOT NULL, upstream TEXT COLLATE "C" NOT NULL,
  method TEXT COLLATE "C" NOT NULL, batch TEXT COLLATE "C", key TEXT COLLATE "C", accepted_at BIGINT NOT NULL,
  max_age BIGINT NOT NULL, name_digest BYTEA, content_digest BYTEA, version BIGINT NOT NULL,
  status TEXT COLLATE "C" NOT NULL, reason TEXT COLLATE "C", path TEXT COLLATE "C" NOT NULL, origin TEXT COLLATE "C",
  repeatable BIGINT NOT NULL, edited BIGINT NOT NULL, body_size BIGINT NOT NULL, reply_size BIGINT NOT NULL,
  last_status BIGINT NOT NULL, runs BIGINT NOT NULL, due_at BIGINT, expires_at BIGINT NOT NULL,
  changed_at BIGINT NOT NULL, awaits_host BIGINT NOT NULL, owner BIGINT, under_way BIGINT, attempts BIGINT NOT NULL,
  generated_key TEXT COLLATE "C", not_before BIGINT, maybe_processed BIGINT, in_doubt BIGINT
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
CREATE TABLE requests (number BIGINT PRIMARY KEY, path TEXT COLLATE "C" NOT NULL, envelope BYTEA NOT NULL, body BYTEA NOT NULL);
CREATE TABLE edits (number BIGINT PRIMARY KEY, path TEXT COLLATE "C" NOT NULL, envelope BYTEA NOT NULL, body BYTEA NOT NULL);
CREATE TABLE replies (number BIGINT PRIMARY KEY, sealed BYTEA NOT NULL);
CREATE TABLE attempts (
  number BIGINT NOT NULL, attempt BIGINT NOT NULL, at BIGINT NOT NULL, took BIGINT NOT NULL, status BIGINT,
  class TEXT COLLATE "C", error TEXT COLLATE "C", PRIMARY KEY (number, attempt)
);
CREATE TABLE history (
  number BIGINT NOT NULL, version BIGINT NOT NULL, at BIGINT NOT NULL, action TEXT COLLATE "C" NOT NULL,
  detail TEXT COLLATE "C", PRIMARY KEY (number, version)
);
CREATE TABLE totals (
  batch TEXT COLLATE "C" NOT NULL, upstream TEXT COLLATE "C" NOT NULL, status TEXT COLLATE "C" NOT NULL,
  reason TEXT COLLATE "C" NOT NULL, last_status BIGINT NOT NULL, count BIGINT NOT NULL, bytes BIGINT NOT NULL,
  PRIMARY KEY (batch, upstream, status, reason, last_status)
);
CREATE TABLE holds (kind TEXT COLLATE "C" NOT NULL, name TEXT COLLATE "C" NOT NULL, PRIMARY KEY (kind, name));
