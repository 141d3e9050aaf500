SELECT tenant, version, spent_until, NULL AS running FROM {schema}_limit_usage
WHERE queue = ?2 AND tenant IN (SELECT value FROM json_each(?3) UNION SELECT '')
UNION ALL
SELECT tenant, NULL, NULL, count(*) FROM {schema}_limit_leases AS lease
WHERE queue = ?2 AND EXISTS (
    SELECT 1 FROM {schema}_messages WHERE row_id = lease.row_id AND token IS NOT NULL AND visible_at > ?1)
GROUP BY tenant
