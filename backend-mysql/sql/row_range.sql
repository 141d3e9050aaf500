SELECT MAX(row_id) AS end_row, (SELECT MAX(row_id) FROM {schema}_messages) AS last_row
FROM (SELECT row_id FROM {schema}_messages FORCE INDEX (PRIMARY) WHERE row_id > {after} ORDER BY row_id LIMIT {limit}) run
