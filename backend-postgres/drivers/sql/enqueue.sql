-- One array for each column, so that any number of messages takes the same prepared statement.
{insert_messages}
FROM unnest($1::text[], $2::text[], $3::bytea[], $4::bytea[], $5::text[], $6::text[], $7::text[], $8::bigint[], $9::timestamptz[],
            $10::smallint[], $11::text[], $12::text[], $13::bytea[], $14::bytea[], $15::smallint[], $16::interval[], $17::timestamptz[],
            $18::text[])
     WITH ORDINALITY n (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash, deadline,
                        operation_space, operation_scope, operation_key, decides, failure, stage, delay, not_before, own_tenant, position)
ORDER BY n.position
