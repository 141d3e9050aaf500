SELECT * FROM "{schema}".read_usage($1, $2)
