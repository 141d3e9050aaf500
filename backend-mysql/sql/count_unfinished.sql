SELECT space, SUM(standing = 1) AS processing, SUM(standing = 3) AS failed, SUM(standing = 0) AS running,
       {now} - MIN(IF(standing = 0, created_at, NULL)) AS oldest_running
FROM (SELECT space, {operation_state} AS standing, created_at FROM {schema}_operations FORCE INDEX (expiry)
      WHERE expires_at IS NULL LIMIT {cap}) unfinished
GROUP BY space
