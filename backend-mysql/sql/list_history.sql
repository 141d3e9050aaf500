SELECT stored_at, number, data, IF(LENGTH(content) <= {max_content}, content, NULL) AS content FROM {schema}_history
WHERE {entries} AND stored_at >= {since} AND (stored_at < {time} OR (stored_at = {time} AND number < {number}))
ORDER BY stored_at DESC, number DESC LIMIT {limit}
