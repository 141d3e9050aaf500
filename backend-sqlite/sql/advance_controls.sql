UPDATE {schema}_controls SET set_at = set_at - ?1, expires_at = expires_at - ?1;
UPDATE {schema}_limit_usage SET spent_until = spent_until - ?1
