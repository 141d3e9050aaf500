-- An ordered message is born unchecked: its predecessor may be gone by the time this commits, and
-- whoever removes that one cannot see this one yet. ORDER BY fixes the order of the identities.
{lock_keys}
INSERT INTO [{schema}].messages (
    queue, queue_bytes, message_id, message_type, content_type, ordering_key, ordering_hash, deadline,
    operation_space, operation_scope, operation_key, decides, failure, headers, payload, created_at,
    own_tenant, lane, stage, visible_at
)
SELECT r.queue, r.queue_bytes, r.message_id, r.message_type, r.content_type, r.ordering_key,
    r.ordering_hash, r.deadline, r.operation_space, r.operation_scope, r.operation_key, r.decides,
    r.failure, r.headers, r.payload, @now, r.own_tenant, r.lane,
    CASE WHEN r.failure IS NOT NULL THEN 3 WHEN r.ordering_hash IS NOT NULL THEN 1 ELSE 0 END,
    CASE
        WHEN r.failure IS NOT NULL THEN @now
        WHEN r.not_before > @now + r.wait THEN r.not_before
        ELSE @now + r.wait
    END
FROM {rows} AS r {only}
ORDER BY r.n;
