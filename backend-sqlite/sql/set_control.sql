INSERT OR REPLACE INTO {schema}_controls (queue, name, set_at, value, expires_at)
VALUES (?1, ?2, ?3, ?4, ?3 + ?5)
