SELECT queue, name, value, set_at, expires_at, ?1 AS read_at FROM {schema}_controls
WHERE (?2 IS NULL OR queue = ?2) AND (expires_at IS NULL OR expires_at > ?1)
