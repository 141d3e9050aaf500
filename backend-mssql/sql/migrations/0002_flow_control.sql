-- `own_tenant` is set only where a message's tenant is not its operation's. A `lane` is a tenant,
-- or nothing, and a full stop, without which a comparison would ignore trailing spaces. Older writers
-- leave it NULL, and `survey` fills it in.
ALTER TABLE [{schema}].messages ADD own_tenant nvarchar(128) NULL;
ALTER TABLE [{schema}].messages ADD lane nvarchar(129) COLLATE Latin1_General_BIN2 NULL;

-- Pauses and limits.
CREATE TABLE [{schema}].controls (
    queue_bytes varbinary(256) NOT NULL,
    name_bytes  varbinary(400) NOT NULL,
    set_at      bigint         NOT NULL,
    expires_at  bigint         NULL,
    setting     nvarchar(500)  NOT NULL,
    CONSTRAINT controls_pk PRIMARY KEY CLUSTERED (queue_bytes, name_bytes) WITH (ALLOW_PAGE_LOCKS = OFF)
);

-- How far each rate has been spent. The lane with no tenant is the whole queue, whose row has the version.
CREATE TABLE [{schema}].limit_usage (
    queue_bytes  varbinary(256)   NOT NULL,
    lane         nvarchar(129) COLLATE Latin1_General_BIN2 NOT NULL,
    spent_until  bigint           NULL,
    version      uniqueidentifier NULL,
    CONSTRAINT limit_usage_pk PRIMARY KEY CLUSTERED (queue_bytes, lane) WITH (ALLOW_PAGE_LOCKS = OFF)
);

-- The messages that were leased under a limit. One counts only while its own row has a live lease.
CREATE TABLE [{schema}].limit_leases (
    queue_bytes  varbinary(256) NOT NULL,
    row_id       bigint         NOT NULL,
    lane         nvarchar(129) COLLATE Latin1_General_BIN2 NOT NULL,
    CONSTRAINT limit_leases_pk PRIMARY KEY CLUSTERED (queue_bytes, row_id) WITH (ALLOW_PAGE_LOCKS = OFF)
);
GO

CREATE INDEX messages_by_tenant ON [{schema}].messages (queue_bytes, lane, visible_at, row_id) INCLUDE (stage)
    WHERE stage = 0 WITH (ALLOW_PAGE_LOCKS = OFF);
