-- The count makes the keys' locks come before any message is numbered. They are taken as in
-- `lock_ordering_keys.sql`.
WITH finished AS (
    {insert_finished}
), locked AS (
    INSERT INTO "{schema}".ordering_keys SELECT unnest($32)
    ON CONFLICT (ordering_hash) DO UPDATE SET ordering_hash = excluded.ordering_hash WHERE false
    RETURNING 1
)
{insert_messages}
FROM unnest($14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31) WITH ORDINALITY
     n (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash, deadline,
        operation_space, operation_scope, operation_key, decides, failure, stage, delay, not_before, own_tenant, position)
WHERE (SELECT count(*) FROM locked) >= 0
ORDER BY n.position
