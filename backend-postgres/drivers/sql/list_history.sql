SELECT stored_at, number, data, CASE WHEN octet_length(content) <= $7 THEN content END AS content
FROM "{schema}".history
WHERE {entries} AND stored_at >= $3 AND (stored_at, number) < ($4, $5)
ORDER BY stored_at DESC, number DESC LIMIT $6
