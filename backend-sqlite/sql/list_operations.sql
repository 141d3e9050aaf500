-- A scope is one range of the primary key. Its name is compared too, since two may share a prefix.
SELECT {operation_columns}
FROM {schema}_operations
WHERE id > ?2 AND id <= ?3 AND space = ?4 AND (?5 IS NULL OR scope = ?5)
  AND (?6 IS NULL OR state = ?6) AND (?8 IS NULL OR created_at >= ?8) AND (?9 IS NULL OR created_at < ?9)
ORDER BY id
LIMIT ?7
