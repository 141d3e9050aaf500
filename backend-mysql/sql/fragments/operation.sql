id, space, scope, `key`, fingerprint, state, state = 0 AND lease_until <= {now} AS lapsed, token,
created_at, finished_at, expires_at, message_type, occurred_at, verdict
