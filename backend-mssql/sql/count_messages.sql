-- Each step collects the row ids of one range, up to the cap, for the reason in list_messages.sql. A queue
-- has five: one for each stage, and a second for the ready messages whose time has not come.
DECLARE @chosen TABLE (row_id bigint, capped int);
DECLARE @part int = 0, @stage smallint, @from bigint, @to bigint;
DECLARE @name varbinary(256) = COALESCE(@queue, (
    SELECT TOP (1) queue_bytes FROM [{schema}].messages WITH (INDEX (messages_due), {committed}) ORDER BY queue_bytes
));
WHILE @name IS NOT NULL
BEGIN
    SET @stage = @part % 4;
    SET @from = CASE WHEN @part = 4 THEN @now ELSE -1 END;
    SET @to = CASE WHEN @part = 0 THEN @now ELSE 9223372036854775807 END;
    INSERT INTO @chosen (row_id, capped)
    SELECT row_id, CASE WHEN COUNT_BIG(*) OVER () >= @cap THEN 1 ELSE 0 END FROM (
        SELECT TOP (@cap) row_id FROM [{schema}].messages WITH (INDEX (messages_due), FORCESEEK, {committed})
        WHERE queue_bytes = @name AND stage = @stage AND visible_at > @from AND visible_at <= @to
        ORDER BY visible_at, row_id
    ) AS first_ones;
    SET @part = (@part + 1) % 5;
    IF @part = 0
        SET @name = (
            SELECT TOP (1) queue_bytes FROM [{schema}].messages WITH (INDEX (messages_due), FORCESEEK, {committed})
            WHERE @queue IS NULL AND queue_bytes > @name ORDER BY queue_bytes
        );
END;

SELECT queue_bytes AS queue, state, capped, COUNT_BIG(*) AS messages, @now - MIN(visible_at) AS oldest
FROM (
    SELECT m.queue_bytes, m.visible_at, c.capped, {message_state} AS state
    FROM @chosen AS c
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK) ON m.row_id = c.row_id
) AS each_one
GROUP BY queue_bytes, state, capped
OPTION (FORCE ORDER, LOOP JOIN);
