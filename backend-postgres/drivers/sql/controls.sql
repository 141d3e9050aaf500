SELECT queue, name, value, set_at, expires_at, statement_timestamp() AS read_at
FROM "{schema}".controls
WHERE ($1::text IS NULL OR queue = $1) AND (expires_at IS NULL OR expires_at > statement_timestamp())
