-- Only one of the three parameters is set.
SELECT {message_columns} FROM {schema}_messages
WHERE row_id IN (
    SELECT value FROM json_each(?2)
    UNION ALL
    SELECT row_id FROM {schema}_messages INDEXED BY {schema}_messages_deciding WHERE decides = ?3
    UNION ALL
    SELECT row_id FROM {schema}_messages INDEXED BY {schema}_messages_deciding_id
    WHERE decides IS NOT NULL AND message_id = ?4
    LIMIT 1000)
