-- Saves a round trip in the common case of one message, which is written only if the claim was there to finish.
WITH finished AS (
    UPDATE "{schema}".operations
    SET state = $21, verdict = $22, content = CASE WHEN NOT redacted THEN $23::bytea END, lease_until = NULL,
        finished_at = (SELECT statement_timestamp() WHERE $21 >= 2),
        expires_at = (SELECT statement_timestamp() + retention WHERE $21 = 2),
        purge_at = (SELECT coalesce(purge_at, statement_timestamp() + retention) WHERE $21 = 2)
    WHERE id = $19 AND token = $20 AND state = 0
    RETURNING 1
)
{insert_messages}
FROM finished,
     (VALUES ($1::text, $2::text, $3::bytea, $4::bytea, $5::text, $6::text, $7::text, $8::bigint, $9::timestamptz,
              $10::smallint, $11::text, $12::text, $13::bytea, $14::bytea, $15::smallint, $16::interval, $17::timestamptz,
              $18::text))
     n (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash, deadline,
        operation_space, operation_scope, operation_key, decides, failure, stage, delay, not_before, own_tenant)
