SELECT * FROM "{schema}".find_work($1, $2, $3)
