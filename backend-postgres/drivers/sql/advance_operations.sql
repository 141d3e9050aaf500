UPDATE "{schema}".operations
SET created_at = (SELECT created_at - $1::interval), finished_at = (SELECT finished_at - $1), expires_at = (SELECT expires_at - $1),
    purge_at = (SELECT purge_at - $1), lease_until = (SELECT lease_until - $1)
