-- `list_operations` for the few rows that are not completed, which have an index of their own.
SELECT {operation_columns}
FROM {schema}_operations INDEXED BY {schema}_operations_unfinished
WHERE state <> 2 AND id > ?2 AND id <= ?3 AND space = ?4 AND (?5 IS NULL OR scope = ?5)
  AND {operation_state} = ?6 AND (?8 IS NULL OR created_at >= ?8) AND (?9 IS NULL OR created_at < ?9)
ORDER BY id
LIMIT ?7
