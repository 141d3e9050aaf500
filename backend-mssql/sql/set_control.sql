-- Without a value it deletes. The lock keeps two writers from both inserting.
DECLARE @hash binary(32) = HASHBYTES('SHA2_256', @queue);
DECLARE @number bigint = CAST(@hash AS bigint);
EXEC [{schema}].take_lock 'control', @number, 1;
IF @value IS NULL
    DELETE FROM [{schema}].controls WHERE queue_bytes = @queue AND name_bytes = @name;
ELSE
BEGIN
    UPDATE [{schema}].controls SET setting = @value, set_at = @now, expires_at = @now + @lasts
    WHERE queue_bytes = @queue AND name_bytes = @name;
    IF @@ROWCOUNT = 0
        INSERT INTO [{schema}].controls (queue_bytes, name_bytes, setting, set_at, expires_at)
        VALUES (@queue, @name, @value, @now, @now + @lasts);
END;
