row_id > ?2 AND row_id <= ?9 AND (?3 IS NULL OR queue = ?3) AND (?4 IS NULL OR message_id = ?4)
  AND (?5 IS NULL OR {message_state} = ?5) AND (?8 IS NULL OR {tenant} = ?8)
  AND (?10 IS NULL OR operation_key = ?10) AND (?11 IS NULL OR created_at >= ?11) AND (?12 IS NULL OR created_at < ?12)
