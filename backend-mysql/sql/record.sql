INSERT INTO {schema}_history (owner_hash, stored_at, number, expires_at, message_hash, key_hash, scope_hash, data, content)
VALUES (?, {now}, ?, {now} + ?, ?, ?, ?, ?, ?)
