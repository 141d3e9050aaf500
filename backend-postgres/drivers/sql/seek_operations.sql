SELECT o.* FROM unnest($1::bytea[]) start,
     LATERAL (SELECT space, scope, key FROM "{schema}".operations WHERE id >= start ORDER BY id LIMIT 1) o
