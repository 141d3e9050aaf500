-- Each range of one queue is read from an index, up to the cap.
SELECT ?2 AS queue, state, count(*) AS messages, ?1 - min(visible_at) AS oldest,
       sum(count(*)) OVER (PARTITION BY part) >= ?3 AS capped
FROM (
    SELECT * FROM (
        SELECT 0 AS part, 0 AS state, visible_at FROM {schema}_messages INDEXED BY {schema}_messages_ready
        WHERE queue = ?2 AND stage = 0 AND visible_at <= ?1 ORDER BY visible_at LIMIT ?3)
    UNION ALL SELECT * FROM (
        SELECT 1, iif(token IS NULL, 1, 2), NULL FROM {schema}_messages INDEXED BY {schema}_messages_ready
        WHERE queue = ?2 AND stage = 0 AND visible_at > ?1 ORDER BY visible_at LIMIT ?3)
    UNION ALL SELECT * FROM (
        SELECT 2, 3, NULL FROM {schema}_messages INDEXED BY {schema}_messages_held
        WHERE queue = ?2 AND stage <> 0 AND stage = 2 LIMIT ?3)
    UNION ALL SELECT * FROM (
        SELECT 3, 4, NULL FROM {schema}_messages INDEXED BY {schema}_messages_held
        WHERE queue = ?2 AND stage <> 0 AND stage = 3 LIMIT ?3))
GROUP BY part, state
