-- Each page resumes a walk in row order. An index for these filters would tax every enqueue.
SELECT {message_columns}, iif(?7, headers, NULL) AS headers, iif(?7, payload, NULL) AS payload
FROM {schema}_messages
WHERE {message_filter}
ORDER BY row_id
LIMIT ?6
