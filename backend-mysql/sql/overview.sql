SELECT queue, SUM(state = 0) AS due, SUM(state = 1) AS scheduled, SUM(state = 2) AS leased, SUM(state = 3) AS blocked,
       SUM(state = 4) AS dead, {now} - MIN(IF(state = 0, visible_at, NULL)) AS oldest_due
FROM (SELECT queue, visible_at, {message_state} AS state FROM {schema}_messages m) states
GROUP BY queue ORDER BY queue
