INSERT INTO {schema}_messages (
    created_at, stage, ordering_key, ordering_hash, failure, queue, message_id, visible_at, message_type, content_type,
    deadline, operation_space, operation_scope, operation_key, own_tenant, decides, headers, payload)
VALUES ({now}, ?, ?, ?, ?, ?, ?, GREATEST({now} + ?, ?), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
