SELECT * FROM "{schema}".survey($1, $2, $3, $4)
