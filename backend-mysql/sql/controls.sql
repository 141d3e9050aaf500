SELECT queue, name, value, set_at, expires_at, {now} AS read_at FROM {schema}_controls
WHERE ({queue} IS NULL OR queue = {queue}) AND (expires_at IS NULL OR expires_at > {now})
