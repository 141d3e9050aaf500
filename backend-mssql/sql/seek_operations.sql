-- Ids are collected first, for the reason in list_messages.sql.
DECLARE @found TABLE (id binary(32));
INSERT INTO @found (id)
SELECT (
    SELECT TOP (1) p.id FROM [{schema}].operations AS p WITH (INDEX (operations_present), FORCESEEK, {committed})
    WHERE p.id >= r.start ORDER BY p.id
)
FROM {rows} AS r;

SELECT o.space, o.scope, o.[key]
FROM @found AS f
JOIN [{schema}].operations AS o WITH (INDEX (operations_pk), FORCESEEK) ON o.id = f.id
OPTION (FORCE ORDER, LOOP JOIN);
