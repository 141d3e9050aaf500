-- The version comes first, so that a lease which commits meanwhile makes this reading outdated.
SELECT version FROM [{schema}].limit_usage WHERE queue_bytes = @queue AND lane = N'.';

SELECT CAST(LEFT(u.lane, LEN(u.lane) - 1) AS nvarchar(128)) AS tenant, u.spent_until
FROM OPENJSON(@tenants) WITH (tenant nvarchar(128)) AS asked
JOIN [{schema}].limit_usage AS u
    ON u.queue_bytes = @queue AND u.lane = CONCAT(asked.tenant, N'.') COLLATE Latin1_General_BIN2;

SELECT CAST(LEFT(l.lane, LEN(l.lane) - 1) AS nvarchar(128)) AS tenant, COUNT_BIG(*) AS running
FROM [{schema}].limit_leases AS l
JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READUNCOMMITTED) ON m.row_id = l.row_id
WHERE l.queue_bytes = @queue AND m.token IS NOT NULL AND m.visible_at > @now
GROUP BY l.lane
OPTION (FORCE ORDER, LOOP JOIN);

SELECT {now} AS read_at;
