SELECT row_id, stage, token, ordering_hash FROM {schema}_messages FORCE INDEX (PRIMARY) WHERE {rows} AND {condition} {lock}
