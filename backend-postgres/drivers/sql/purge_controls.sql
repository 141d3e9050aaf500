WITH expired AS (
    DELETE FROM "{schema}".controls
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM "{schema}".controls WHERE expires_at <= statement_timestamp()
                            LIMIT $1 FOR UPDATE SKIP LOCKED))
)
DELETE FROM "{schema}".limit_usage
WHERE ctid = ANY (ARRAY(SELECT ctid FROM "{schema}".limit_usage
                        WHERE tenant <> '' AND spent_until <= statement_timestamp() - $2::interval
                        LIMIT $1 FOR UPDATE SKIP LOCKED))
