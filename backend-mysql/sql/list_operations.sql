SELECT {operation} FROM {schema}_operations FORCE INDEX {source}
  AND id > {after} AND id <= {until} AND space = {space} AND ({scope} IS NULL OR scope = {scope})
  AND ({state} IS NULL OR {operation_state} = {state})
  AND ({since} IS NULL OR created_at >= {since}) AND ({before} IS NULL OR created_at < {before})
ORDER BY id LIMIT {limit}
