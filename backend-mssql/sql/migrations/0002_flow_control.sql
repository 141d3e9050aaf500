-- `own_tenant` is set only where a message's tenant is not its operation's. `tenant_bytes` is its
-- tenant in UTF-8, and empty if it has none. Older writers leave it NULL, and `survey` fills it in.
ALTER TABLE [{schema}].messages ADD own_tenant nvarchar(128) NULL;
ALTER TABLE [{schema}].messages ADD tenant_bytes varbinary(256) NULL;

-- Pauses and limits.
CREATE TABLE [{schema}].controls (
    queue_bytes varbinary(256) NOT NULL,
    name_bytes  varbinary(400) NOT NULL,
    set_at      bigint         NOT NULL,
    expires_at  bigint         NULL,
    setting     nvarchar(500)  NOT NULL,
    CONSTRAINT controls_pk PRIMARY KEY CLUSTERED (queue_bytes, name_bytes) WITH (ALLOW_PAGE_LOCKS = OFF)
);

-- How far each rate has been spent. The empty tenant is the whole queue, whose row has the version.
CREATE TABLE [{schema}].limit_usage (
    queue_bytes  varbinary(256)   NOT NULL,
    tenant_bytes varbinary(256)   NOT NULL,
    spent_until  bigint           NULL,
    version      uniqueidentifier NULL,
    CONSTRAINT limit_usage_pk PRIMARY KEY CLUSTERED (queue_bytes, tenant_bytes) WITH (ALLOW_PAGE_LOCKS = OFF)
);

-- The messages that were leased under a limit. One counts only while its own row has a live lease.
CREATE TABLE [{schema}].limit_leases (
    queue_bytes  varbinary(256) NOT NULL,
    row_id       bigint         NOT NULL,
    tenant_bytes varbinary(256) NOT NULL,
    CONSTRAINT limit_leases_pk PRIMARY KEY CLUSTERED (queue_bytes, row_id) WITH (ALLOW_PAGE_LOCKS = OFF)
);
GO

CREATE INDEX messages_by_tenant ON [{schema}].messages (queue_bytes, tenant_bytes, visible_at, row_id) INCLUDE (stage)
    WHERE stage = 0 WITH (ALLOW_PAGE_LOCKS = OFF);
GO

-- A message's tenant, as `tenant_bytes` holds it.
CREATE FUNCTION [{schema}].tenant_of (@own nvarchar(128), @space smallint, @scope nvarchar(128)) RETURNS varbinary(256)
AS
BEGIN
    RETURN [{schema}].utf8(COALESCE(@own, CASE WHEN @space = 0 THEN @scope END, N''));
END;
