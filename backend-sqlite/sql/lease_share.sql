-- As `lease_candidates.sql`, for one tenant.
SELECT row_id, length(headers) + length(payload), visible_at
FROM {schema}_messages INDEXED BY {schema}_messages_by_tenant
WHERE queue = ?2 AND stage = 0 AND {tenant} = ?4 AND visible_at <= ?1
ORDER BY visible_at, row_id
LIMIT ?3
