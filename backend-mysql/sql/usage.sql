SELECT tenant, version, spent_until FROM {schema}_limit_usage WHERE queue = {queue} AND (tenant = x'' OR {tenants});
SELECT l.tenant, COUNT(*) AS running
FROM {schema}_limit_leases l STRAIGHT_JOIN {schema}_messages m FORCE INDEX (PRIMARY) ON m.row_id = l.row_id
WHERE l.queue = {queue} AND m.token IS NOT NULL AND m.visible_at > {now}
GROUP BY l.tenant;
SELECT {now} AS read_at
