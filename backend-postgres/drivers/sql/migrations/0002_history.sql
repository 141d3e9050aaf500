-- Attempts, operators' acts and samples. Rows are appended, and deleted when they expire.
CREATE TABLE "{schema}".history (
    owner_hash   bigint,
    stored_at    timestamptz,
    number       bigint,
    expires_at   timestamptz NOT NULL,
    message_hash bigint,
    key_hash     bigint,
    scope_hash   bigint,
    data         bytea NOT NULL,
    content      bytea,
    PRIMARY KEY (owner_hash, stored_at, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX history_expiry ON "{schema}".history (expires_at);
CREATE INDEX history_key ON "{schema}".history (key_hash, scope_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX history_message ON "{schema}".history (message_hash) WHERE message_hash IS NOT NULL;
