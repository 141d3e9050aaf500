-- One seek and a short run of the index, which holds the first message of at least one tenant.
SELECT tenant, MIN(visible_at) <= {now} AS due
FROM (SELECT tenant, visible_at FROM {schema}_messages FORCE INDEX (of_tenant)
      WHERE queue = {queue} AND stage = 0 AND tenant >= {from} ORDER BY tenant, visible_at LIMIT 200) run
GROUP BY tenant ORDER BY tenant LIMIT {limit}
