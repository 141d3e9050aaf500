SELECT space, scope, key FROM {schema}_operations
WHERE rowid IN (
    SELECT (SELECT rowid FROM {schema}_operations WHERE id >= unhex(value) ORDER BY id LIMIT 1)
    FROM json_each(?1))
