INSERT INTO {schema}_limit_usage (queue, tenant, version) VALUES ({queue}, x'', {token})
ON DUPLICATE KEY UPDATE version = IF(version <=> {version}, {token}, version);
SELECT version = {token} AS is_ours FROM {schema}_limit_usage WHERE queue = {queue} AND tenant = x''
