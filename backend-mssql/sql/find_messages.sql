-- Row ids are collected first, for the reason in list_messages.sql.
DECLARE @found TABLE (row_id bigint PRIMARY KEY);
IF @decides IS NOT NULL
    INSERT INTO @found (row_id)
    SELECT row_id FROM [{schema}].messages WITH (INDEX (messages_deciding), FORCESEEK, {committed})
    WHERE decides IS NOT NULL AND decides = @decides;
ELSE IF @id IS NOT NULL
    INSERT INTO @found (row_id)
    SELECT TOP (1000) row_id FROM [{schema}].messages WITH (INDEX (messages_deciding_id), FORCESEEK, {committed})
    WHERE decides IS NOT NULL AND message_id = @id
        AND message_id = @id COLLATE Latin1_General_BIN2 AND DATALENGTH(message_id) = DATALENGTH(@id);
ELSE
    INSERT INTO @found (row_id)
    SELECT DISTINCT p.row_id
    FROM OPENJSON(@rows) WITH (row_id bigint) AS j
    JOIN [{schema}].messages AS p WITH (INDEX (messages_present), FORCESEEK, {committed}) ON p.row_id = j.row_id
    OPTION (FORCE ORDER, LOOP JOIN);

SELECT {message_columns}, m.failure, {message_state} AS state
FROM @found AS f
JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK) ON m.row_id = f.row_id
OPTION (FORCE ORDER, LOOP JOIN);
