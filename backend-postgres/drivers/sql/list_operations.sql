-- Planned for its parameters, so that the unused conditions fold away and a partial index can serve.
SELECT {operation} FROM "{schema}".operations o
WHERE o.id > $1 AND o.id <= $2 AND o.space = $3 AND ($4::text IS NULL OR o.scope = $4)
  AND ($5::smallint IS NULL OR $5 = 2 OR o.purge_at IS NULL)
  AND ($5 IS NULL OR $5 = CASE WHEN o.lease_until <= statement_timestamp() THEN 3 ELSE o.state END)
  AND ($7::timestamptz IS NULL OR o.created_at >= $7) AND ($8::timestamptz IS NULL OR o.created_at < $8)
ORDER BY o.id LIMIT $6
