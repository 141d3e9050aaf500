-- Planned for its parameters, so that the unused conditions fold away.
SELECT {message}, statement_timestamp() AS read_at
FROM "{schema}".messages m
WHERE CASE WHEN $2::bytea IS NOT NULL THEN m.decides = $2
           WHEN $3::text IS NOT NULL THEN m.decides IS NOT NULL AND m.message_id = $3
           ELSE m.row_id = ANY ($1::bigint[]) END
LIMIT 1000
