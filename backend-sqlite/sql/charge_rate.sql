INSERT INTO {schema}_limit_usage (queue, tenant, spent_until) VALUES (?1, ?2, ?3)
ON CONFLICT DO UPDATE SET spent_until = ?3
