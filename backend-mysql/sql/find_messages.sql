SELECT {message} FROM {schema}_messages m FORCE INDEX ({index}) WHERE {condition} LIMIT 1000
