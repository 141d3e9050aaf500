SELECT min(queue) FROM (
    SELECT min(queue) AS queue FROM {schema}_messages INDEXED BY {schema}_messages_ready
    WHERE stage = 0 AND queue > ?1
    UNION ALL
    SELECT min(queue) FROM {schema}_messages INDEXED BY {schema}_messages_held
    WHERE stage <> 0 AND queue > ?1)
