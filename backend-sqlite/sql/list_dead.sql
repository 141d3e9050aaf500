-- `list_messages` for the dead, which have an index of their own.
SELECT {message_columns}, iif(?7, headers, NULL) AS headers, iif(?7, payload, NULL) AS payload
FROM {schema}_messages INDEXED BY {schema}_messages_dead
WHERE stage = 3 AND {message_filter}
ORDER BY row_id
LIMIT ?6
