SELECT {number} AS number, row_id, visible_at FROM {schema}_messages FORCE INDEX (due)
WHERE queue = {queue} AND stage = 0 AND visible_at <= {now} AND (visible_at > {time} OR (visible_at = {time} AND row_id > {row}))
ORDER BY visible_at, row_id LIMIT {limit}
