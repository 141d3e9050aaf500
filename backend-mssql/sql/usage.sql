-- The version comes first, so that a lease which commits meanwhile makes this reading outdated.
SELECT version FROM [{schema}].limit_usage WHERE queue_bytes = @queue AND tenant_bytes = 0x;

SELECT u.tenant_bytes AS tenant, u.spent_until
FROM (SELECT CAST([{schema}].utf8([value]) AS varbinary(256)) AS tenant_bytes FROM OPENJSON(@tenants)) AS asked
JOIN [{schema}].limit_usage AS u ON u.queue_bytes = @queue AND u.tenant_bytes = asked.tenant_bytes;

SELECT l.tenant_bytes AS tenant, COUNT_BIG(*) AS running
FROM [{schema}].limit_leases AS l
JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READUNCOMMITTED) ON m.row_id = l.row_id
WHERE l.queue_bytes = @queue AND m.token IS NOT NULL AND m.visible_at > @now
GROUP BY l.tenant_bytes
OPTION (FORCE ORDER, LOOP JOIN);

SELECT {now} AS read_at;
