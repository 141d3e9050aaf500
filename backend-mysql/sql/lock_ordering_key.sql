INSERT INTO {schema}_ordering_keys VALUES ({hash}) ON DUPLICATE KEY UPDATE ordering_hash = ordering_hash
