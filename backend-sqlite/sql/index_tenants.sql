-- Each lease moves a row in this index, so it is made only once a queue tells tenants apart.
CREATE INDEX IF NOT EXISTS {schema}_messages_by_tenant ON {schema}_messages (queue, {tenant}, visible_at)
    WHERE stage = 0
