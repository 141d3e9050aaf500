-- One range of one queue, up to the cap.
SELECT {queue} AS queue, state, COUNT(*) AS messages, {now} - MIN(visible_at) AS oldest, SUM(COUNT(*)) OVER () >= {cap} AS capped
FROM (SELECT {message_state} AS state, visible_at FROM {schema}_messages m FORCE INDEX (due)
      WHERE queue = {queue} AND {range} ORDER BY visible_at LIMIT {cap}) counted
GROUP BY state
