-- The id comes back in a parameter of its own, so that a loop cannot pass it on to the next message.
ALTER PROCEDURE [{schema}].enqueue
    @queue        nvarchar(max),
    @payload      varbinary(max),
    @message_id   nvarchar(max)  = NULL,
    @message_type nvarchar(max)  = NULL,
    @content_type nvarchar(max)  = NULL,
    @headers      nvarchar(max)  = NULL,
    @ordering_key nvarchar(max)  = NULL,
    @delay_ms     bigint         = NULL,
    @send_at      datetimeoffset = NULL,
    @deadline     datetimeoffset = NULL,
    @max_payload  int            = 2097152,
    @stored_id    nvarchar(255)  = NULL OUTPUT,
    @tenant       nvarchar(max)  = NULL
AS
BEGIN
    SET NOCOUNT ON;
    EXEC [{schema}].require_text N'queue', @queue, 1;
    IF @payload IS NULL EXEC [{schema}].refuse N'payload', N'it may be empty, but not NULL';
    EXEC [{schema}].require_size N'payload', @payload, @max_payload;
    EXEC [{schema}].require_text N'message id', @message_id, 0;
    EXEC [{schema}].require_text N'message type', @message_type, 0;
    EXEC [{schema}].require_text N'content type', @content_type, 0;
    EXEC [{schema}].require_text N'ordering key', @ordering_key, 0;
    IF @tenant IS NOT NULL EXEC [{schema}].require_text N'tenant', @tenant, 1;

    DECLARE @encoded varbinary(max) = 0x;
    IF @headers IS NOT NULL
    BEGIN
        DECLARE @start int = UNICODE(LTRIM(REPLACE(REPLACE(REPLACE(@headers, NCHAR(9), N' '), NCHAR(10), N' '), NCHAR(13), N' ')));
        IF ISJSON(@headers) = 0 OR COALESCE(@start, 0) <> 123
            EXEC [{schema}].refuse N'headers', N'they must be a JSON object';

        DECLARE @fields TABLE (n int IDENTITY (1, 1) PRIMARY KEY, name nvarchar(4000), content nvarchar(max), kind int);
        INSERT INTO @fields (name, content, kind) SELECT [key], [value], [type] FROM OPENJSON(@headers);
        DECLARE @count int = @@ROWCOUNT, @n int = 0, @name nvarchar(max), @content nvarchar(max), @kind int;
        WHILE @n < @count
        BEGIN
            SET @n += 1;
            SELECT @name = name, @content = content, @kind = kind FROM @fields WHERE n = @n;
            EXEC [{schema}].require_text N'header name', @name, 0;
            IF LOWER(LEFT(@name, 9)) COLLATE Latin1_General_BIN2 = N'onceward-'
                EXEC [{schema}].refuse N'header name', N'the prefix onceward- is reserved';
            IF @kind <> 1 EXEC [{schema}].refuse N'header value', N'it must be a JSON string';
            SET @encoded = [{schema}].appended([{schema}].appended(@encoded, @name, 4), @content, 4);
            EXEC [{schema}].require_size N'set of headers', @encoded, 65536;
        END;
    END;

    DECLARE @hash binary(32), @number bigint, @now bigint, @due bigint;
    SET @stored_id = COALESCE(@message_id, LOWER(CAST(NEWID() AS nvarchar(36))));

    DECLARE @own bit = CASE WHEN @@TRANCOUNT = 0 THEN 1 ELSE 0 END;
    BEGIN TRY
        IF @own = 1 BEGIN TRANSACTION;
        IF @ordering_key IS NOT NULL
        BEGIN
            SET @hash = [{schema}].hash_parts(N'ordering', @queue, @ordering_key);
            SET @number = CAST(@hash AS bigint);
            EXEC [{schema}].take_lock 'enqueue', @number, 1;
        END;
        SET @now = [{schema}].micros(SYSDATETIMEOFFSET());
        -- The longest delay is a century.
        SET @due = @now + 1000 * CASE
            WHEN @delay_ms > 3153600000000 THEN CAST(3153600000000 AS bigint)
            WHEN @delay_ms > 0 THEN @delay_ms
            ELSE 0
        END;
        IF [{schema}].micros(@send_at) > @due SET @due = [{schema}].micros(@send_at);
        INSERT INTO [{schema}].messages (
            queue, queue_bytes, message_id, payload, headers, message_type, content_type, ordering_key,
            ordering_hash, deadline, stage, created_at, visible_at, own_tenant, lane
        ) VALUES (
            @queue, [{schema}].utf8(@queue), @stored_id, @payload, @encoded, @message_type, @content_type,
            @ordering_key, @hash, [{schema}].micros(@deadline), CASE WHEN @hash IS NULL THEN 0 ELSE 1 END,
            @now, @due, @tenant, CONCAT(@tenant, N'.')
        );
        IF @own = 1 COMMIT TRANSACTION;
    END TRY
    BEGIN CATCH
        IF @own = 1 AND @@TRANCOUNT > 0 ROLLBACK TRANSACTION;
        THROW;
    END CATCH;
END;
