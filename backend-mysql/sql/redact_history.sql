UPDATE {schema}_history SET content = NULL WHERE {entries} AND content IS NOT NULL
