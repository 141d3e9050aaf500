-- It is set only where a message's tenant is not its operation's, so older rows and writers need no change.
ALTER TABLE {schema}_messages ADD COLUMN own_tenant TEXT;

-- Pauses and limits.
CREATE TABLE {schema}_controls (
    queue      TEXT    NOT NULL,
    name       TEXT    NOT NULL,
    set_at     INTEGER NOT NULL,
    expires_at INTEGER,
    value      TEXT    NOT NULL,
    PRIMARY KEY (queue, name)
) STRICT, WITHOUT ROWID;

-- How far each rate has been spent. The empty tenant is the whole queue, whose row has the version.
CREATE TABLE {schema}_limit_usage (
    queue       TEXT NOT NULL,
    tenant      TEXT NOT NULL,
    spent_until INTEGER,
    version     BLOB,
    PRIMARY KEY (queue, tenant)
) STRICT, WITHOUT ROWID;

-- The messages that were leased under a limit. One counts only while its own row has a live lease.
CREATE TABLE {schema}_limit_leases (
    queue  TEXT    NOT NULL,
    row_id INTEGER NOT NULL,
    tenant TEXT    NOT NULL,
    PRIMARY KEY (queue, row_id)
) STRICT, WITHOUT ROWID;
