-- Makes each unchecked message ready if it is the first of its key, and otherwise blocks it until a
-- removal wakes it. Holding the key's 'turn' lock means that no removal is under way, so the answer
-- cannot be rolled back and no wake-up can be missed. A key whose turn is taken is left for later.
-- It takes the @oldest messages that have been due longest and the @newest, in one step.
CREATE PROCEDURE [{schema}].check_order @queue varbinary(256), @oldest int, @newest int, @checked int OUTPUT
AS
BEGIN
    SET @checked = 0;
    IF NOT EXISTS (
        SELECT 1 FROM [{schema}].messages WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 1
    )
        RETURN;

    DECLARE @unchecked TABLE (
        number bigint, row_id bigint, ordering_hash binary(32), PRIMARY KEY (number, row_id)
    );
    INSERT INTO @unchecked (number, row_id, ordering_hash)
    SELECT CAST(oldest.ordering_hash AS bigint), oldest.row_id, oldest.ordering_hash
    FROM (
        SELECT TOP (@oldest) ordering_hash, row_id
        FROM [{schema}].messages WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 1
        ORDER BY visible_at, row_id
    ) AS oldest
    UNION
    SELECT CAST(newest.ordering_hash AS bigint), newest.row_id, newest.ordering_hash
    FROM (
        SELECT TOP (@newest) ordering_hash, row_id
        FROM [{schema}].messages WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 1
        ORDER BY visible_at DESC, row_id DESC
    ) AS newest;

    -- If a caller resolves a key's first message while reading from a snapshot that hides the later
    -- ones, this write makes that an update conflict. Which row it finds decides nothing about order.
    UPDATE m SET token = m.token
    FROM (
        SELECT (
            SELECT TOP (1) head.row_id
            FROM [{schema}].messages AS head WITH (INDEX (messages_order), READCOMMITTEDLOCK, READPAST)
            WHERE head.ordering_hash IS NOT NULL AND head.ordering_hash = u.ordering_hash
                AND head.row_id < u.row_id
            ORDER BY head.row_id
        ) AS row_id
        FROM @unchecked AS u
    ) AS heads
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
        ON m.row_id = heads.row_id
    WHERE m.decides IS NOT NULL
    OPTION (FORCE ORDER, LOOP JOIN);

    DECLARE @granted bit, @number bigint = (SELECT MIN(number) FROM @unchecked);
    WHILE @number IS NOT NULL
    BEGIN
        EXEC [{schema}].take_lock 'turn', @number, 0, @granted OUTPUT;
        IF @granted = 0 DELETE FROM @unchecked WHERE number = @number;
        SET @number = (SELECT MIN(number) FROM @unchecked WHERE number > @number);
    END;

    -- The search for the head must not skip locked entries: a transaction that has just ended may
    -- still hold some. Those are all that it can wait for, since it stops at a committed message.
    UPDATE m
    SET stage = CASE WHEN m.row_id = (
        SELECT TOP (1) head.row_id
        FROM [{schema}].messages AS head WITH (INDEX (messages_order), FORCESEEK, READCOMMITTEDLOCK)
        WHERE head.ordering_hash IS NOT NULL AND head.ordering_hash = m.ordering_hash
            AND head.row_id <= m.row_id
        ORDER BY head.row_id
    ) THEN 0 ELSE 2 END
    FROM @unchecked AS u
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
        ON m.row_id = u.row_id
    WHERE m.stage = 1
    OPTION (FORCE ORDER, LOOP JOIN);
    SET @checked = @@ROWCOUNT;
END;
