DELETE FROM "{schema}".history
WHERE ctid = ANY (ARRAY(SELECT ctid FROM "{schema}".history WHERE {entries} LIMIT $3 FOR UPDATE SKIP LOCKED))
