SELECT stored_at, number, data, iif(length(content) <= ?8, content, NULL) AS content
FROM {schema}_history
WHERE {entries} AND stored_at >= ?4 AND (stored_at, number) < (?5, ?6)
ORDER BY stored_at DESC, number DESC
LIMIT ?7
