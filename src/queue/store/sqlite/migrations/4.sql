-- Pauses, console sessions, and what is needed to keep results within the store's size.

-- The waits that upstreams have named. `scope` equals `fingerprint` if only one request's copies are held.
CREATE TABLE pauses (
  upstream TEXT NOT NULL,
  host TEXT NOT NULL,
  fingerprint BIGINT NOT NULL,
  scope BIGINT NOT NULL,
  ends_at BIGINT NOT NULL,
  recheck BIGINT,
  PRIMARY KEY (upstream, host, fingerprint)
) WITHOUT ROWID;
CREATE INDEX pauses_by_end ON pauses (ends_at);

-- Both columns are keyed digests. `sign_outs` stays, since a fleet's older instances read it until they are replaced.
CREATE TABLE sessions (session BLOB PRIMARY KEY, operator BLOB NOT NULL, expires_at BIGINT NOT NULL) WITHOUT ROWID;

-- For a notification, the upstream whose result it reports.
ALTER TABLE deliveries ADD COLUMN source TEXT;
-- Kept in step with deliveries: the size of each source's unfinished notifications.
CREATE TABLE notifications (source TEXT PRIMARY KEY, bytes BIGINT NOT NULL) WITHOUT ROWID;

CREATE INDEX bulky ON deliveries (upstream, changed_at) WHERE status = 'delivered' AND body_size + reply_size > 2048;
