-- Attempts, operators' acts and samples. Rows are appended, and deleted when they expire.
CREATE TABLE [{schema}].history (
    owner_hash   bigint         NOT NULL,
    stored_at    bigint         NOT NULL,
    number       bigint         NOT NULL,
    expires_at   bigint         NOT NULL,
    message_hash bigint         NULL,
    key_hash     bigint         NULL,
    scope_hash   bigint         NULL,
    data         varbinary(max) NOT NULL,
    content      varbinary(max) NULL,
    CONSTRAINT history_pk PRIMARY KEY CLUSTERED (owner_hash, stored_at, number) WITH (ALLOW_PAGE_LOCKS = OFF)
);
GO

ALTER TABLE [{schema}].history SET (LOCK_ESCALATION = DISABLE);
CREATE INDEX history_expiry ON [{schema}].history (expires_at) WITH (ALLOW_PAGE_LOCKS = OFF);
CREATE INDEX history_key ON [{schema}].history (key_hash, scope_hash)
    WHERE key_hash IS NOT NULL WITH (ALLOW_PAGE_LOCKS = OFF);
CREATE INDEX history_message ON [{schema}].history (message_hash)
    WHERE message_hash IS NOT NULL WITH (ALLOW_PAGE_LOCKS = OFF);

-- Lists the dead without a walk through the rest.
CREATE INDEX messages_dead ON [{schema}].messages (row_id) INCLUDE (stage)
    WHERE stage = 3 WITH (ALLOW_PAGE_LOCKS = OFF);
