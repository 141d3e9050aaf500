UPDATE "{schema}".history SET stored_at = stored_at - $1::interval, expires_at = expires_at - $1
