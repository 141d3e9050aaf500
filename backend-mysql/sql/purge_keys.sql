SELECT ordering_hash FROM {schema}_ordering_keys FORCE INDEX (PRIMARY) WHERE {keys} FOR UPDATE SKIP LOCKED
