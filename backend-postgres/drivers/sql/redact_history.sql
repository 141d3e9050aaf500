UPDATE "{schema}".history SET content = NULL WHERE {entries} AND content IS NOT NULL
