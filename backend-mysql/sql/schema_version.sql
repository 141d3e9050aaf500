SELECT COALESCE(MAX(version), 0) AS installed, COALESCE(MAX(oldest_code), 0) AS oldest_code FROM {schema}_migrations
