SELECT l.row_id FROM {schema}_limit_leases l LEFT JOIN {schema}_messages m FORCE INDEX (PRIMARY) ON m.row_id = l.row_id
WHERE l.queue = {queue} AND m.token IS NULL
