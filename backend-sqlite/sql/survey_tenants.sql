-- Each step seeks the next tenant. No name has a control character, so the names from ?4 and a 1 are
-- those above ?4.
WITH RECURSIVE lanes (tenant, step) AS (
    SELECT ?4, 0
    UNION ALL
    SELECT (SELECT {tenant} FROM {schema}_messages INDEXED BY {schema}_messages_by_tenant
            WHERE queue = ?2 AND stage = 0 AND {tenant} >= coalesce(lanes.tenant || char(1), '')
            ORDER BY 1 LIMIT 1), step + 1
    FROM lanes WHERE step < ?3 AND (step = 0 OR tenant IS NOT NULL)
)
SELECT tenant, EXISTS (
    SELECT 1 FROM {schema}_messages INDEXED BY {schema}_messages_by_tenant
    WHERE queue = ?2 AND stage = 0 AND {tenant} = lanes.tenant AND visible_at <= ?1) AS due
FROM lanes WHERE step > 0 AND tenant IS NOT NULL
ORDER BY step
