-- Planned for its parameters, so that the unused conditions fold away and a partial index can serve.
SELECT {message}, CASE WHEN $6 THEN m.payload END AS payload, CASE WHEN $6 THEN m.headers END AS headers,
       statement_timestamp() AS read_at
FROM "{schema}".messages m
WHERE m.row_id > $1 AND ($2::text IS NULL OR m.queue = $2) AND ($3::text IS NULL OR m.message_id = $3)
  AND ($4::smallint IS NULL OR $4 <> 4 OR m.stage = 3) AND ($4 IS NULL OR $4 = {message_state})
  AND ($7::text IS NULL OR $7 = {tenant}) AND ($8::text IS NULL OR m.operation_key = $8) AND ($9::bigint IS NULL OR m.row_id <= $9)
  AND ($10::timestamptz IS NULL OR m.created_at >= $10) AND ($11::timestamptz IS NULL OR m.created_at < $11)
ORDER BY m.row_id LIMIT $5
