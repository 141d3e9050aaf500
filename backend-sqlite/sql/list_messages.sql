-- Each page resumes a walk in row order. An index for these filters would tax every enqueue.
SELECT {message_columns}, iif(?7, headers, NULL) AS headers, iif(?7, payload, NULL) AS payload
FROM {schema}_messages
WHERE row_id > ?2 AND (?3 IS NULL OR queue = ?3) AND (?4 IS NULL OR message_id = ?4)
  AND (?5 IS NULL OR {message_state} = ?5) AND (?8 IS NULL OR {tenant} = ?8)
ORDER BY row_id
LIMIT ?6
