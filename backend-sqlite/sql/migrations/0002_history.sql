-- Attempts, operators' acts and samples. Rows are appended, and deleted when they expire.
CREATE TABLE {schema}_history (
    owner_hash   INTEGER NOT NULL,
    stored_at    INTEGER NOT NULL,
    number       INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    message_hash INTEGER,
    key_hash     INTEGER,
    scope_hash   INTEGER,
    data         BLOB    NOT NULL,
    content      BLOB,
    PRIMARY KEY (owner_hash, stored_at, number)
) STRICT;

CREATE INDEX {schema}_history_expiry ON {schema}_history (expires_at);
CREATE INDEX {schema}_history_key ON {schema}_history (key_hash, scope_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX {schema}_history_message ON {schema}_history (message_hash) WHERE message_hash IS NOT NULL;

-- For counts and lists. A message that is never blocked or dead is in neither.
CREATE INDEX {schema}_messages_held ON {schema}_messages (queue, stage) WHERE stage <> 0;
CREATE INDEX {schema}_messages_dead ON {schema}_messages (row_id) WHERE stage = 3;
