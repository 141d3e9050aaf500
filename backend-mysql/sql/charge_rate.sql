INSERT INTO {schema}_limit_usage (queue, tenant, spent_until) VALUES ({queue}, {tenant}, {until})
ON DUPLICATE KEY UPDATE spent_until = {until}
