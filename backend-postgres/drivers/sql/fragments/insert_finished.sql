INSERT INTO "{schema}".operations (id, space, scope, key, fingerprint, token, state, retention, verdict, content,
                                   message_type, occurred_at, payload, created_at, finished_at, expires_at, purge_at)
VALUES (CASE WHEN "{schema}".close_guard() THEN $1 END, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, transaction_timestamp(),
        CASE WHEN $7 >= 2 THEN statement_timestamp() END,
        CASE WHEN $7 = 2 THEN statement_timestamp() + $8 END,
        CASE WHEN $7 = 2 THEN statement_timestamp() + $8 END)
