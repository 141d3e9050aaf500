-- Returns the lanes, and then one row with the hints. Without @from it counts the oldest messages;
-- with it, it goes through the tenants from that name on.
CREATE PROCEDURE [{schema}].survey @now bigint, @queue varbinary(256), @from varbinary(257), @limit bigint
AS
BEGIN
    DECLARE @checked int = 0;
    EXEC [{schema}].check_order @queue, 500, 500, @checked OUTPUT;

    DECLARE @unnamed TABLE (row_id bigint);
    INSERT INTO @unnamed (row_id)
    SELECT TOP (1000) row_id FROM [{schema}].messages WITH (INDEX (messages_by_tenant), READCOMMITTEDLOCK, READPAST)
    WHERE queue_bytes = @queue AND stage = 0 AND tenant_bytes IS NULL;
    UPDATE m SET tenant_bytes = [{schema}].tenant_of(m.own_tenant, m.operation_space, m.operation_scope)
    FROM @unnamed AS u
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
        ON m.row_id = u.row_id
    OPTION (FORCE ORDER, LOOP JOIN);
    SET @checked += @@ROWCOUNT;

    DECLARE @lanes TABLE (tenant varbinary(256), due bigint);
    IF @from IS NULL
        INSERT INTO @lanes (tenant, due)
        SELECT oldest.tenant_bytes, COUNT_BIG(*)
        FROM (
            SELECT TOP (@limit) m.tenant_bytes
            FROM [{schema}].messages AS due WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
            JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
                ON m.row_id = due.row_id
            WHERE due.queue_bytes = @queue AND due.stage = 0 AND due.visible_at <= @now
            ORDER BY due.visible_at, due.row_id
        ) AS oldest
        WHERE oldest.tenant_bytes IS NOT NULL
        GROUP BY oldest.tenant_bytes
        OPTION (FORCE ORDER, LOOP JOIN, MAXDOP 1);

    DECLARE @tenant varbinary(256), @first_due bigint;
    WHILE @from IS NOT NULL AND @limit > 0
    BEGIN
        SET @first_due = NULL;
        SELECT TOP (1) @tenant = tenant_bytes, @first_due = visible_at
        FROM [{schema}].messages WITH (INDEX (messages_by_tenant), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 0 AND tenant_bytes >= @from
        ORDER BY tenant_bytes, visible_at;
        IF @first_due IS NULL BREAK;
        INSERT INTO @lanes (tenant, due) VALUES (@tenant, CASE WHEN @first_due <= @now THEN 1 ELSE 0 END);
        -- No name has a control character, so the names from this on are those above the last.
        SET @from = [{schema}].joined(@tenant, 0x01);
        SET @limit -= 1;
    END;

    SELECT tenant, due FROM @lanes;
    SELECT @checked AS more, (
        SELECT TOP (1) visible_at - @now
        FROM [{schema}].messages WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 0 AND visible_at > @now
        ORDER BY visible_at
    ) AS next_due;
END;
