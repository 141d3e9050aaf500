SELECT tenant, count(*) AS due
FROM (SELECT {tenant} AS tenant FROM {schema}_messages INDEXED BY {schema}_messages_ready
      WHERE queue = ?2 AND stage = 0 AND visible_at <= ?1 ORDER BY visible_at, row_id LIMIT ?3)
GROUP BY tenant
