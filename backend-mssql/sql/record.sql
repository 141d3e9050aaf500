INSERT INTO [{schema}].history (
    owner_hash, stored_at, number, expires_at, message_hash, key_hash, scope_hash, data, content
)
SELECT r.owner_hash, @now, r.number, @now + r.lasts, r.message_hash, r.key_hash, r.scope_hash, r.data, r.content
FROM {rows} AS r;
