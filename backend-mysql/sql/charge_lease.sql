INSERT INTO {schema}_limit_leases (queue, row_id, tenant) VALUES ({queue}, {row}, {tenant}) ON DUPLICATE KEY UPDATE tenant = tenant
