WITH controls AS (
    UPDATE "{schema}".controls SET set_at = set_at - $1::interval, expires_at = expires_at - $1
)
UPDATE "{schema}".limit_usage SET spent_until = spent_until - $1
