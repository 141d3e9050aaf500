SELECT tenant, COUNT(*) AS due
FROM (SELECT tenant FROM {schema}_messages FORCE INDEX (due) WHERE queue = {queue} AND stage = 0 AND visible_at <= {now}
      ORDER BY visible_at, row_id LIMIT {limit}) oldest
GROUP BY tenant
