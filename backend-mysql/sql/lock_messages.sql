SELECT {message} FROM {schema}_messages m FORCE INDEX (PRIMARY) WHERE {rows} ORDER BY row_id FOR UPDATE
