SELECT row_id, visible_at, payload_size + LENGTH(headers) AS size FROM {schema}_messages FORCE INDEX (PRIMARY)
WHERE {rows} AND stage = 0 AND visible_at <= {now} FOR UPDATE SKIP LOCKED
