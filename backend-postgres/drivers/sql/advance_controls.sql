WITH controls AS (
    UPDATE "{schema}".controls SET set_at = (SELECT set_at - $1::interval), expires_at = (SELECT expires_at - $1)
)
UPDATE "{schema}".limit_usage SET spent_until = (SELECT spent_until - $1)
