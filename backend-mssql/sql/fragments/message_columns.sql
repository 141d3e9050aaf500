m.row_id, m.queue, m.message_id, m.message_type, m.content_type, m.ordering_key, m.deadline,
m.operation_space, m.operation_scope, m.operation_key, m.own_tenant, m.decides, m.attempts, m.failures, m.lapses,
m.strikes, m.uncertain, m.first_attempt_at, m.created_at, m.visible_at,
CASE WHEN m.token IS NULL THEN 0 ELSE 1 END AS has_token,
COALESCE(m.redrives, 0) AS redrives, DATALENGTH(m.payload) AS payload_size, @now AS read_at
