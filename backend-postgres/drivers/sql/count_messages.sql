-- Each step of `queues` seeks the next name. Each range is then read from an index, up to the cap.
WITH RECURSIVE queues (name) AS (
    SELECT coalesce($1::text, (SELECT queue FROM "{schema}".messages WHERE stage + 0 >= 0 ORDER BY queue LIMIT 1)) COLLATE "C"
    UNION ALL
    SELECT (SELECT queue FROM "{schema}".messages WHERE stage + 0 >= 0 AND queue > name ORDER BY queue LIMIT 1)
    FROM queues WHERE name IS NOT NULL AND $1 IS NULL
)
SELECT name AS queue, counts.*
FROM queues, LATERAL (
    SELECT state, count(*) AS messages, sum(count(*)) OVER (PARTITION BY part) >= $2::bigint AS capped,
           (extract(epoch FROM statement_timestamp() - min(since)) * 1000000)::bigint AS oldest
    FROM ((SELECT -1 AS part, {message_state} AS state, coalesce(lease_until, visible_at) AS since FROM "{schema}".messages m
           WHERE queue = name AND stage = 0 AND visible_at <= statement_timestamp() ORDER BY visible_at, row_id LIMIT $2)
          UNION ALL
          (SELECT 0, {message_state}, visible_at FROM "{schema}".messages m
           WHERE queue = name AND stage = 0 AND visible_at > statement_timestamp() ORDER BY visible_at, row_id LIMIT $2)
          UNION ALL
          (SELECT 1, {message_state}, visible_at FROM "{schema}".messages m
           WHERE queue = name AND stage = 1 ORDER BY visible_at, row_id LIMIT $2)
          UNION ALL
          (SELECT 2, 3::smallint, NULL FROM "{schema}".messages WHERE queue = name AND stage + 0 = 2 LIMIT $2)
          UNION ALL
          (SELECT 3, 4::smallint, NULL FROM "{schema}".messages WHERE queue = name AND stage + 0 = 3 LIMIT $2)) ranges
    GROUP BY part, state) counts
WHERE name IS NOT NULL
