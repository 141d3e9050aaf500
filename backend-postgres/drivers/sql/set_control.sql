-- Without a value it deletes, and with one it stores.
WITH deleted AS (
    DELETE FROM "{schema}".controls WHERE $3::text IS NULL AND queue = $1 AND name = $2
)
INSERT INTO "{schema}".controls (queue, name, value, set_at, expires_at)
SELECT $1, $2, $3, statement_timestamp(), statement_timestamp() + $4::interval WHERE $3 IS NOT NULL
ON CONFLICT (queue, name) DO UPDATE SET value = excluded.value, set_at = excluded.set_at, expires_at = excluded.expires_at
