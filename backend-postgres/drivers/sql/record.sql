INSERT INTO "{schema}".history (owner_hash, number, key_hash, scope_hash, message_hash, expires_at, data, content, stored_at)
-- In a select list, the arrays are read side by side and nothing is copied first.
SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::bigint[]), unnest($5::bigint[]),
       statement_timestamp() + unnest($6::interval[]), unnest($7::bytea[]), unnest($8::bytea[]), statement_timestamp()
