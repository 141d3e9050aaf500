UPDATE "{schema}".history SET stored_at = (SELECT stored_at - $1::interval), expires_at = (SELECT expires_at - $1)
