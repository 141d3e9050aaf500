-- State 2 is Leased. Selecting a NULL `failure` is cheaper than looking for a column that is missing.
SELECT *, was_due AS due_at, 2 AS state, octet_length(payload) AS payload_size, NULL::bytea AS failure
FROM "{schema}".lease_messages($1, $2, $3, $4, $5, coalesce($6, '-infinity'::timestamptz), $7,
                               $8, $9, $10, $11, $12, $13, $14)
