SELECT row_id FROM {schema}_messages FORCE INDEX (due) WHERE queue = {queue} AND stage = 1
ORDER BY visible_at {order}, row_id {order} LIMIT {limit}
