SELECT queue, name FROM {schema}_controls WHERE expires_at <= {now} LIMIT {limit} FOR UPDATE SKIP LOCKED
