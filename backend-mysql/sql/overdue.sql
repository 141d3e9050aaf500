SELECT {message}, headers, payload FROM {schema}_messages m FORCE INDEX (overdue_or_dead)
WHERE live_queue = {queue} AND live_deadline <= {now} AND token IS NULL ORDER BY live_deadline LIMIT {limit}
