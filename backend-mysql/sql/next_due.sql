SELECT MIN(visible_at) - {now} AS next_due FROM {schema}_messages FORCE INDEX (due)
WHERE queue = {queue} AND stage = 0 AND visible_at > {now}
