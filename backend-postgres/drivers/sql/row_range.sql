SELECT (SELECT max(row_id) FROM (SELECT row_id FROM "{schema}".messages WHERE row_id > $1 ORDER BY row_id LIMIT $2) first) AS end_row,
       (SELECT max(row_id) FROM "{schema}".messages) AS last_row
