-- Returns the lanes, and then one row with the hints. It counts the @oldest messages, or else
-- goes through the lanes that follow @after, or through all.
CREATE PROCEDURE [{schema}].survey @now bigint, @queue varbinary(256), @oldest bit, @after nvarchar(129), @limit bigint
AS
BEGIN
    DECLARE @checked int = 0;
    EXEC [{schema}].check_order @queue, 500, 500, @checked OUTPUT;

    DECLARE @unnamed TABLE (row_id bigint);
    INSERT INTO @unnamed (row_id)
    SELECT TOP (1000) row_id FROM [{schema}].messages WITH (INDEX (messages_by_tenant), READCOMMITTEDLOCK, READPAST)
    WHERE queue_bytes = @queue AND stage = 0 AND lane IS NULL;
    UPDATE m
    SET lane = CONCAT(COALESCE(m.own_tenant, CASE WHEN m.operation_space = 0 THEN m.operation_scope END), N'.') COLLATE Latin1_General_BIN2
    FROM @unnamed AS u
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
        ON m.row_id = u.row_id
    OPTION (FORCE ORDER, LOOP JOIN);
    SET @checked += @@ROWCOUNT;

    DECLARE @lanes TABLE (n int, lane nvarchar(129), due bigint);
    IF @oldest = 1
        INSERT INTO @lanes (n, lane, due)
        SELECT 0, oldest.lane, COUNT_BIG(*)
        FROM (
            SELECT TOP (@limit) m.lane
            FROM [{schema}].messages AS due WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
            JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
                ON m.row_id = due.row_id
            WHERE due.queue_bytes = @queue AND due.stage = 0 AND due.visible_at <= @now
            ORDER BY due.visible_at, due.row_id
        ) AS oldest
        WHERE oldest.lane IS NOT NULL
        GROUP BY oldest.lane
        OPTION (FORCE ORDER, LOOP JOIN, MAXDOP 1);

    DECLARE @n int = 0, @first_due bigint;
    WHILE @oldest = 0 AND @n < @limit
    BEGIN
        SET @first_due = NULL;
        IF @after IS NULL
            SELECT TOP (1) @after = lane, @first_due = visible_at
            FROM [{schema}].messages WITH (INDEX (messages_by_tenant), READCOMMITTEDLOCK, READPAST)
            WHERE queue_bytes = @queue AND stage = 0 AND lane IS NOT NULL
            ORDER BY lane, visible_at;
        ELSE
            SELECT TOP (1) @after = lane, @first_due = visible_at
            FROM [{schema}].messages WITH (INDEX (messages_by_tenant), READCOMMITTEDLOCK, READPAST)
            WHERE queue_bytes = @queue AND stage = 0 AND lane > @after
            ORDER BY lane, visible_at;
        IF @first_due IS NULL BREAK;
        INSERT INTO @lanes (n, lane, due) VALUES (@n, @after, CASE WHEN @first_due <= @now THEN 1 ELSE 0 END);
        SET @n += 1;
    END;

    SELECT CAST(LEFT(lane, LEN(lane) - 1) AS nvarchar(128)) AS tenant, due FROM @lanes ORDER BY n;
    SELECT @checked AS more, (
        SELECT TOP (1) visible_at - @now
        FROM [{schema}].messages WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 0 AND visible_at > @now
        ORDER BY visible_at
    ) AS next_due;
END;
