-- The index leaves out completed rows, which are nearly all.
SELECT space, sum(state = 1) AS processing, sum({operation_state} = 3) AS failed,
       sum({operation_state} = 0) AS running,
       max(0, ?1 - min(created_at) FILTER (WHERE {operation_state} = 0)) AS oldest_running
FROM (SELECT space, state, lease_until, created_at
      FROM {schema}_operations INDEXED BY {schema}_operations_unfinished
      WHERE state <> 2 LIMIT ?2)
GROUP BY space
