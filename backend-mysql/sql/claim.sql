-- A time is NULL where its distance from now is.
INSERT INTO {schema}_operations (
    id, space, scope, `key`, fingerprint, state, token, retention, created_at, lease_until, finished_at, expires_at,
    message_type, occurred_at, verdict, content, payload)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, {now}, {now} + ?, {now} + ?, {now} + ?, ?, ?, ?, ?, ?)
