CREATE TABLE pauses (
  upstream TEXT COLLATE "C" NOT NULL,
  host TEXT COLLATE "C" NOT NULL,
  fingerprint BIGINT NOT NULL,
  scope BIGINT NOT NULL,
  ends_at BIGINT NOT NULL,
  recheck BIGINT,
  PRIMARY KEY (upstream, host, fingerprint)
);
CREATE INDEX pauses_by_end ON pauses (ends_at);
CREATE TABLE sessions (session BYTEA PRIMARY KEY, operator BYTEA NOT NULL, expires_at BIGINT NOT NULL);
ALTER TABLE deliveries ADD COLUMN source TEXT COLLATE "C";
CREATE TABLE notifications (source TEXT COLLATE "C" PRIMARY KEY, bytes BIGINT NOT NULL);
CREATE INDEX bulky ON deliveries (upstream, changed_at) WHERE status = 'delivered' AND body_size + reply_size > 2048;
