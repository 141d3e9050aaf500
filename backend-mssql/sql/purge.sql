-- It locks as the lease does, for the same reasons. Ordering keys leave nothing to purge.
DECLARE @expired TABLE (id binary(32));
INSERT INTO @expired (id)
SELECT TOP (@limit) expired.id
FROM [{schema}].operations AS expired WITH (INDEX (operations_expiry), READCOMMITTEDLOCK, READPAST)
JOIN [{schema}].operations AS locked WITH (INDEX (operations_pk), FORCESEEK, UPDLOCK, READCOMMITTEDLOCK, READPAST)
    ON locked.id = expired.id
WHERE expired.expires_at IS NOT NULL AND expired.expires_at <= @now
ORDER BY expired.expires_at, expired.id
OPTION (FORCE ORDER, LOOP JOIN, MAXDOP 1);

DELETE o
FROM @expired AS e
JOIN [{schema}].operations AS o WITH (INDEX (operations_pk), FORCESEEK, READCOMMITTEDLOCK) ON o.id = e.id
WHERE o.state = 2 AND o.expires_at <= @now
OPTION (FORCE ORDER, LOOP JOIN);
SELECT @@ROWCOUNT AS purged;

DELETE TOP (@limit) FROM [{schema}].controls WITH (READCOMMITTEDLOCK, READPAST) WHERE expires_at <= @now;
DELETE TOP (@limit) FROM [{schema}].limit_usage WITH (READCOMMITTEDLOCK, READPAST)
WHERE lane <> N'.' AND spent_until <= @now - @usage_kept;
