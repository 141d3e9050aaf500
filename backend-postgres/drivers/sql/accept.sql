-- A claim for each entry, and the message of each that wins. It returns the entries that did not win.
-- Subscripts cost far less than unnesting this many short arrays. Only a writer that ignores the
-- try-lock can make the insert wait; the lock timeout keeps it from holding up the whole batch.
WITH entries AS MATERIALIZED (
    SELECT i::integer, locked FROM unnest("{schema}".lock_new_keys($19::bytea[])) WITH ORDINALITY l (locked, i)
    WHERE (SELECT set_config('lock_timeout', '500ms', true)) IS NOT NULL
), won AS (
    {insert_claims}
    FROM entries,
         LATERAL (SELECT $19[i], $20[i], $21[i], $22[i], $23[i], $24[i], $25[i], $26[i], $27[i], $28[i], $29[i], $30[i], $31[i], $32[i], $33[i])
         c (id, space, scope, key, fingerprint, token, state, lease, retention, verdict, content, message_type, occurred_at, payload, provisional)
    WHERE locked
    ON CONFLICT (id) DO NOTHING
    RETURNING array_position($19, id) AS i
), enqueued AS (
    {insert_messages}
    FROM won,
         LATERAL (SELECT $1[i], $2[i], $3[i], $4[i], $5[i], $6[i], $7[i], $8[i], $9[i], $10[i], $11[i], $12[i], $13[i], $14[i], $15[i], $16[i], $17[i], $18[i])
         n (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash, deadline,
            operation_space, operation_scope, operation_key, decides, failure, stage, delay, not_before, own_tenant)
)
SELECT i AS position, locked, {operation}, o.content, o.payload
FROM entries LEFT JOIN LATERAL (SELECT * FROM "{schema}".operations WHERE id = $19[i] LIMIT 1) o ON true
WHERE i <> ALL (ARRAY(SELECT i FROM won))
