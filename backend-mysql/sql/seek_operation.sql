SELECT space, scope, `key` FROM {schema}_operations FORCE INDEX (PRIMARY) WHERE id >= {id} ORDER BY id LIMIT 1
