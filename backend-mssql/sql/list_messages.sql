-- Row ids are collected first, a page at a time. Without row versions, one statement would hold an
-- index entry while it waited for the row, and so deadlock with a delete of that row.
DECLARE @page TABLE (row_id bigint PRIMARY KEY);
WHILE @limit > 0
BEGIN
    INSERT INTO @page (row_id)
    SELECT TOP (1000) row_id FROM [{schema}].messages WITH (INDEX ({index}), {committed})
    WHERE row_id > @after AND row_id <= @until {only} ORDER BY row_id;
    IF @@ROWCOUNT = 0 BREAK;

    -- Equality ignores trailing spaces under every collation, so the lengths are compared too.
    SELECT TOP (@limit) {message_columns}, m.failure, {message_state} AS state,
        CASE WHEN @payloads = 1 THEN m.headers END AS headers,
        CASE WHEN @payloads = 1 THEN m.payload END AS payload
    FROM @page AS p
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK) ON m.row_id = p.row_id
    WHERE (@queue IS NULL OR m.queue_bytes = @queue)
        AND (@id IS NULL OR (
            m.message_id = @id COLLATE Latin1_General_BIN2 AND DATALENGTH(m.message_id) = DATALENGTH(@id)
        ))
        AND (@lane IS NULL OR @lane = CONCAT(COALESCE(m.own_tenant, CASE WHEN m.operation_space = 0 THEN m.operation_scope END), N'.') COLLATE Latin1_General_BIN2)
        AND (@key IS NULL OR (
            m.operation_key = @key COLLATE Latin1_General_BIN2 AND DATALENGTH(m.operation_key) = DATALENGTH(@key)
        ))
        AND (@since IS NULL OR m.created_at >= @since) AND (@before IS NULL OR m.created_at < @before)
        AND (@state IS NULL OR @state = {message_state})
    ORDER BY p.row_id
    OPTION (FORCE ORDER, LOOP JOIN);
    SET @limit -= @@ROWCOUNT;
    SET @after = (SELECT MAX(row_id) FROM @page);
    DELETE FROM @page;
END;
