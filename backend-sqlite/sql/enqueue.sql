-- With one writer, row order is commit order and a predecessor cannot vanish meanwhile, so a
-- message is blocked at once. The statement does not see its own rows: `follows` says that one of
-- them is the predecessor.
WITH new (
    queue, message_id, visible_at, message_type, content_type, ordering_key, ordering_hash, follows,
    deadline, operation_space, operation_scope, operation_key, decides, created_at, failure,
    headers, payload, own_tenant
) AS (VALUES {rows})
INSERT INTO {schema}_messages (
    stage, queue, message_id, visible_at, message_type, content_type, ordering_key, ordering_hash,
    deadline, operation_space, operation_scope, operation_key, decides, created_at, failure,
    headers, payload, own_tenant)
SELECT
    CASE WHEN failure IS NOT NULL THEN 3
         WHEN follows OR EXISTS (
             SELECT 1 FROM {schema}_messages AS earlier INDEXED BY {schema}_messages_ordered
             WHERE earlier.ordering_hash = new.ordering_hash) THEN 2
         ELSE 0 END,
    queue, message_id, visible_at, message_type, content_type, ordering_key, ordering_hash,
    deadline, operation_space, operation_scope, operation_key, decides, created_at, failure,
    headers, payload, own_tenant
FROM new
