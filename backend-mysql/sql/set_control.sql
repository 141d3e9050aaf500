INSERT INTO {schema}_controls (queue, name, value, set_at, expires_at) VALUES ({queue}, {name}, {value}, {now}, {now} + {lasts})
ON DUPLICATE KEY UPDATE value = {value}, set_at = {now}, expires_at = {now} + {lasts}
