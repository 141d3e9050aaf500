DELETE FROM {schema}_controls WHERE (queue, name) IN (
    SELECT queue, name FROM {schema}_controls WHERE expires_at <= ?1 LIMIT ?2);

DELETE FROM {schema}_limit_usage WHERE (queue, tenant) IN (
    SELECT queue, tenant FROM {schema}_limit_usage WHERE tenant <> '' AND spent_until <= ?1 - ?3 LIMIT ?2)
