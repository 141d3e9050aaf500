SELECT owner_hash, stored_at, number FROM {schema}_history FORCE INDEX ({index}) WHERE {entries} LIMIT {limit}
FOR UPDATE SKIP LOCKED
