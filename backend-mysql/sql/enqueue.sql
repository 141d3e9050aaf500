INSERT INTO {schema}_messages (
    queue, message_id, stage, visible_at, message_type, content_type, ordering_key, ordering_hash, deadline,
    operation_space, operation_scope, operation_key, own_tenant, decides, failure, headers, payload, created_at)
VALUES (?, ?, ?, GREATEST({now} + ?, ?), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now})
