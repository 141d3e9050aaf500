SELECT ordering_hash,
       (SELECT 1 FROM {schema}_messages m FORCE INDEX (ordering) WHERE m.ordering_hash = k.ordering_hash LIMIT 1) IS NULL AS is_idle
FROM {schema}_ordering_keys k WHERE ordering_hash > {after} ORDER BY ordering_hash LIMIT {limit}
