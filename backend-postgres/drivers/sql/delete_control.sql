DELETE FROM "{schema}".controls WHERE queue = $1 AND name = $2
