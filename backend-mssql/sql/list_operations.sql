-- Ids are collected first, for the reason in list_messages.sql.
DECLARE @page TABLE (id binary(32) PRIMARY KEY);
WHILE @limit > 0
BEGIN
    INSERT INTO @page (id)
    SELECT TOP (1000) id FROM [{schema}].operations WITH (INDEX (operations_present), {committed})
    WHERE id > @after AND id <= @until ORDER BY id;
    IF @@ROWCOUNT = 0 BREAK;

    -- Equality ignores trailing spaces under every collation, so the lengths are compared too.
    SELECT TOP (@limit) {operation_columns}
    FROM @page AS p
    JOIN [{schema}].operations AS o WITH (INDEX (operations_pk), FORCESEEK) ON o.id = p.id
    WHERE o.space = @space
        AND (@scope IS NULL OR (
            o.scope = @scope COLLATE Latin1_General_BIN2 AND DATALENGTH(o.scope) = DATALENGTH(@scope)
        ))
        AND (@since IS NULL OR o.created_at >= @since) AND (@before IS NULL OR o.created_at < @before)
        AND (@state IS NULL OR @state = CASE WHEN o.state = 0 AND o.lease_until <= @now THEN 3 ELSE o.state END)
    ORDER BY p.id
    OPTION (FORCE ORDER, LOOP JOIN);
    SET @limit -= @@ROWCOUNT;
    SELECT TOP (1) @after = id FROM @page ORDER BY id DESC;
    DELETE FROM @page;
END;
