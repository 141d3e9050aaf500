SELECT min(visible_at) - ?1 AS next_due FROM {schema}_messages INDEXED BY {schema}_messages_ready
WHERE queue = ?2 AND stage = 0 AND visible_at > ?1
