DELETE FROM {schema}_limit_leases AS lease
WHERE queue = ?1 AND NOT EXISTS (
    SELECT 1 FROM {schema}_messages WHERE row_id = lease.row_id AND token IS NOT NULL);

INSERT OR IGNORE INTO {schema}_limit_leases (queue, row_id, tenant)
SELECT ?1, row_id, {tenant} FROM {schema}_messages WHERE row_id IN (SELECT value FROM json_each(?2))
