-- Makes @token the queue's version, if that is still @version. The lock keeps the queue's other leases
-- under limits waiting until this one has committed.
CREATE PROCEDURE [{schema}].take_version
    @queue varbinary(256), @version uniqueidentifier, @token uniqueidentifier, @is_current bit OUTPUT
AS
BEGIN
    DECLARE @hash binary(32) = HASHBYTES('SHA2_256', @queue);
    DECLARE @number bigint = CAST(@hash AS bigint);
    EXEC [{schema}].take_lock 'limit', @number, 1;
    INSERT INTO [{schema}].limit_usage (queue_bytes, lane)
    SELECT @queue, N'.' WHERE NOT EXISTS (
        SELECT 1 FROM [{schema}].limit_usage WITH (READCOMMITTEDLOCK) WHERE queue_bytes = @queue AND lane = N'.'
    );
    UPDATE [{schema}].limit_usage SET version = @token
    WHERE queue_bytes = @queue AND lane = N'.' AND (version IS NULL OR version = @version);
    SET @is_current = CASE WHEN @@ROWCOUNT = 1 THEN 1 ELSE 0 END;
END;
