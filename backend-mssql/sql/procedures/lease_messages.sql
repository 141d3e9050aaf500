-- Returns the messages that it leased, and then one row that says when to ask again. @spends is NULL
-- unless the lease is under limits.
CREATE PROCEDURE [{schema}].lease_messages
    @now bigint, @queue varbinary(256), @limit bigint, @max_bytes bigint, @lease bigint, @token uniqueidentifier,
    @shares nvarchar(max), @spends nvarchar(max), @version uniqueidentifier
AS
BEGIN
    DECLARE @checked int = 0, @is_current bit = 1;
    IF @spends IS NOT NULL EXEC [{schema}].take_version @queue, @version, @token, @is_current OUTPUT;
    IF @is_current = 0
    BEGIN
        SELECT 1 AS checked;
        RETURN;
    END;
    EXEC [{schema}].check_order @queue, 1000, 0, @checked OUTPUT;

    -- It walks messages_due in order and locks each row in the table itself, below the TOP, so a row
    -- that is locked in either place is passed over and takes no room in the batch. A row that moves
    -- in the index meanwhile may be met twice.
    DECLARE @due TABLE (share int, row_id bigint, visible_at bigint, size bigint);
    IF @shares IS NULL
    INSERT INTO @due (share, row_id, visible_at, size)
    SELECT TOP (@limit) 0, due.row_id, due.visible_at,
        CAST(DATALENGTH(locked.payload) AS bigint) + DATALENGTH(locked.headers)
    FROM [{schema}].messages AS due WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
    JOIN [{schema}].messages AS locked WITH (INDEX (messages_pk), FORCESEEK, UPDLOCK, READCOMMITTEDLOCK, READPAST)
        ON locked.row_id = due.row_id
    WHERE due.queue_bytes = @queue AND due.stage = 0 AND due.visible_at <= @now
    ORDER BY due.visible_at, due.row_id
    OPTION (FORCE ORDER, LOOP JOIN, MAXDOP 1);

    -- The same for each share, in messages_by_tenant.
    DECLARE @wanted TABLE (n int PRIMARY KEY, lane nvarchar(129), most bigint);
    INSERT INTO @wanted (n, lane, most)
    SELECT s.n, CONCAT(s.tenant, N'.'), s.most
    FROM OPENJSON(COALESCE(@shares, N'[]')) WITH (n int, tenant nvarchar(128), most bigint) AS s;
    DECLARE @count int = @@ROWCOUNT, @n int = 0, @lane nvarchar(129), @most bigint;
    WHILE @n < @count
    BEGIN
        SELECT @lane = lane, @most = most FROM @wanted WHERE n = @n;
        INSERT INTO @due (share, row_id, visible_at, size)
        SELECT TOP (@most) @n, due.row_id, due.visible_at,
            CAST(DATALENGTH(locked.payload) AS bigint) + DATALENGTH(locked.headers)
        FROM [{schema}].messages AS due WITH (INDEX (messages_by_tenant), READCOMMITTEDLOCK, READPAST)
        JOIN [{schema}].messages AS locked WITH (INDEX (messages_pk), FORCESEEK, UPDLOCK, READCOMMITTEDLOCK, READPAST)
            ON locked.row_id = due.row_id
        WHERE due.queue_bytes = @queue AND due.stage = 0 AND due.lane = @lane AND due.visible_at <= @now
        ORDER BY due.visible_at, due.row_id
        OPTION (FORCE ORDER, LOOP JOIN, MAXDOP 1);
        SET @n += 1;
    END;

    DECLARE @taken TABLE (row_id bigint PRIMARY KEY);
    UPDATE m
    SET token = @token, was_due_at = m.visible_at, visible_at = @now + @lease,
        attempts = m.attempts + CASE WHEN m.attempts < 2147483647 THEN 1 ELSE 0 END,
        lapses = m.lapses + CASE WHEN m.token IS NOT NULL AND m.lapses < 2147483647 THEN 1 ELSE 0 END,
        uncertain = CASE WHEN m.token IS NULL THEN m.uncertain ELSE CAST(1 AS bit) END,
        first_attempt_at = COALESCE(m.first_attempt_at, @now)
    OUTPUT inserted.row_id INTO @taken
    FROM (
        SELECT DISTINCT sized.row_id
        FROM (
            SELECT row_id, ROW_NUMBER() OVER (ORDER BY share, visible_at, row_id) AS place,
                SUM(size) OVER (ORDER BY share, visible_at, row_id ROWS UNBOUNDED PRECEDING) AS total
            FROM @due
        ) AS sized
        WHERE sized.place = 1 OR sized.total <= @max_bytes
    ) AS batch
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK, READCOMMITTEDLOCK, READPAST)
        ON m.row_id = batch.row_id
    WHERE m.stage = 0 AND m.visible_at <= @now
    OPTION (FORCE ORDER, LOOP JOIN);

    IF @spends IS NOT NULL
    BEGIN
        -- Rows are read without locks here and in `usage.sql`: a message that is being renewed must be
        -- neither waited for nor passed over.
        DELETE FROM [{schema}].limit_leases
        WHERE queue_bytes = @queue AND (row_id IN (SELECT t.row_id FROM @taken AS t) OR NOT EXISTS (
            SELECT 1 FROM [{schema}].messages AS held WITH (INDEX (messages_pk), FORCESEEK, READUNCOMMITTED)
            WHERE held.row_id = limit_leases.row_id AND held.token IS NOT NULL
        ));
        INSERT INTO [{schema}].limit_leases (queue_bytes, row_id, lane)
        SELECT @queue, m.row_id,
            CONCAT(COALESCE(m.own_tenant, CASE WHEN m.operation_space = 0 THEN m.operation_scope END), N'.') COLLATE Latin1_General_BIN2
        FROM @taken AS t
        JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK) ON m.row_id = t.row_id
        OPTION (FORCE ORDER, LOOP JOIN);

        DECLARE @spent TABLE (lane nvarchar(129) COLLATE Latin1_General_BIN2, spent_until bigint);
        INSERT INTO @spent (lane, spent_until)
        SELECT s.lane, s.start + s.cost * (
            SELECT COUNT_BIG(*) FROM @taken AS t
            JOIN [{schema}].limit_leases AS l ON l.queue_bytes = @queue AND l.row_id = t.row_id
            WHERE s.lane = N'.' OR l.lane = s.lane
        )
        FROM (
            SELECT CONCAT(j.tenant, N'.') COLLATE Latin1_General_BIN2 AS lane, j.start, j.cost
            FROM OPENJSON(@spends) WITH (tenant nvarchar(128), start bigint, cost bigint) AS j
        ) AS s;
        UPDATE u SET spent_until = s.spent_until
        FROM @spent AS s
        JOIN [{schema}].limit_usage AS u ON u.queue_bytes = @queue AND u.lane = s.lane;
        INSERT INTO [{schema}].limit_usage (queue_bytes, lane, spent_until)
        SELECT @queue, s.lane, s.spent_until FROM @spent AS s
        WHERE NOT EXISTS (
            SELECT 1 FROM [{schema}].limit_usage AS u WITH (READCOMMITTEDLOCK)
            WHERE u.queue_bytes = @queue AND u.lane = s.lane
        );
    END;

    -- The caller sorts these, which keeps payloads out of the server's sort.
    SELECT m.row_id, m.queue, m.message_id, m.message_type, m.content_type, m.ordering_key, m.deadline,
        m.operation_space, m.operation_scope, m.operation_key, m.own_tenant, m.decides, m.attempts, m.failures, m.lapses,
        m.strikes, COALESCE(m.redrives, 0) AS redrives, m.uncertain, m.first_attempt_at, m.created_at,
        m.visible_at, m.was_due_at AS due_at, @now AS read_at, 2 AS state,
        DATALENGTH(m.payload) AS payload_size, m.headers, m.payload
    FROM @taken AS t
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK) ON m.row_id = t.row_id
    OPTION (FORCE ORDER, LOOP JOIN);

    SELECT @checked AS checked, (SELECT COUNT_BIG(*) FROM @due) AS found, (
        SELECT TOP (1) visible_at - @now
        FROM [{schema}].messages WITH (INDEX (messages_due), READCOMMITTEDLOCK, READPAST)
        WHERE queue_bytes = @queue AND stage = 0
        ORDER BY visible_at
    ) AS next_due;
END;
