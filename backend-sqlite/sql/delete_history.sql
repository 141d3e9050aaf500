DELETE FROM {schema}_history WHERE rowid IN (SELECT rowid FROM {schema}_history WHERE {entries} LIMIT ?4)
