-- The comment outlives the rows, in a dump of the schema alone.
ALTER TABLE {schema}_migrations COMMENT '{marker}' //
INSERT INTO {schema}_migrations (version, oldest_code, applied_at) VALUES ({version}, {oldest_code}, {now})
ON DUPLICATE KEY UPDATE version = version //
