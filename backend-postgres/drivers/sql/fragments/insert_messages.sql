INSERT INTO "{schema}".messages (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash, deadline,
                                 operation_space, operation_scope, operation_key, own_tenant, decides, failure, stage, created_at, visible_at)
SELECT n.queue, n.message_id, n.payload, n.headers, n.message_type, n.content_type, n.ordering_key, n.ordering_hash, n.deadline,
       n.operation_space, n.operation_scope, n.operation_key, n.own_tenant, n.decides, n.failure, n.stage,
       statement_timestamp(), greatest(statement_timestamp() + n.delay, n.not_before)
