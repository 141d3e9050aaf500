-- The common case of one message, without the cost of arrays.
WITH finished AS (
    {insert_finished}
)
{insert_messages}
FROM (VALUES ($14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31))
     n (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash, deadline,
        operation_space, operation_scope, operation_key, decides, failure, stage, delay, not_before, own_tenant)
