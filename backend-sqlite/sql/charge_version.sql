INSERT INTO {schema}_limit_usage (queue, tenant, version) VALUES (?1, '', ?2)
ON CONFLICT DO UPDATE SET version = ?2 WHERE version = ?3
