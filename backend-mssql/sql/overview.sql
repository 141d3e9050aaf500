-- Row ids are collected first, for the reason in list_messages.sql.
DECLARE @present TABLE (row_id bigint PRIMARY KEY);
INSERT INTO @present (row_id)
SELECT row_id FROM [{schema}].messages WITH (INDEX (messages_present), {committed});

SELECT MIN(queue) AS queue, @now - MIN(CASE WHEN state = 0 THEN visible_at END) AS oldest_due,
    COUNT_BIG(CASE WHEN state = 0 THEN 1 END) AS due, COUNT_BIG(CASE WHEN state = 1 THEN 1 END) AS scheduled,
    COUNT_BIG(CASE WHEN state = 2 THEN 1 END) AS leased, COUNT_BIG(CASE WHEN state = 3 THEN 1 END) AS blocked,
    COUNT_BIG(CASE WHEN state = 4 THEN 1 END) AS dead
FROM (
    SELECT m.queue, m.queue_bytes, m.visible_at, {message_state} AS state
    FROM @present AS p
    JOIN [{schema}].messages AS m WITH (INDEX (messages_pk), FORCESEEK) ON m.row_id = p.row_id
) AS each_one
GROUP BY queue_bytes
OPTION (FORCE ORDER, LOOP JOIN);

{count_unfinished}
