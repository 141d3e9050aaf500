INSERT INTO "{schema}".controls (queue, name, value, set_at, expires_at)
VALUES ($1, $2, $3, statement_timestamp(), statement_timestamp() + $4::interval)
ON CONFLICT (queue, name) DO UPDATE SET value = excluded.value, set_at = excluded.set_at, expires_at = excluded.expires_at
