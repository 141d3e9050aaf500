SELECT queue_bytes AS queue, name_bytes AS name, setting AS [value], set_at, expires_at, @now AS read_at
FROM [{schema}].controls
WHERE (@queue IS NULL OR queue_bytes = @queue) AND (expires_at IS NULL OR expires_at > @now);
