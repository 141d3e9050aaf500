m.row_id, m.queue, m.message_id, m.message_type, m.content_type, m.ordering_key, m.deadline,
m.operation_space, m.operation_scope, m.operation_key, m.own_tenant, m.decides, m.token IS NOT NULL AS has_token, m.failure, m.created_at,
m.attempts, m.failures, m.lapses, m.strikes, coalesce(m.redrives, 0) AS redrives, m.uncertain, m.first_attempt_at,
coalesce(m.lease_until, m.visible_at) AS visible_at, octet_length(m.payload) AS payload_size, {message_state} AS state
