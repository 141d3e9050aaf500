UPDATE {schema}_operations FORCE INDEX (PRIMARY) SET content = NULL, payload = NULL, redacted = TRUE
WHERE {ids} AND state <> 1
