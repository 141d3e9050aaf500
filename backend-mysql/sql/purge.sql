SELECT id FROM {schema}_operations FORCE INDEX (expiry) WHERE expires_at <= {now} ORDER BY expires_at LIMIT {limit}
FOR UPDATE SKIP LOCKED
