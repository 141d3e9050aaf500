SELECT (SELECT max(row_id) FROM (SELECT row_id FROM {schema}_messages WHERE row_id > ?1 ORDER BY row_id LIMIT ?2)) AS end_row,
       (SELECT max(row_id) FROM {schema}_messages) AS last_row
