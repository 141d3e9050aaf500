-- Given a list, either server may scan a small table in spite of any hint, and wait for every locked row.
DELETE m FROM JSON_TABLE('{rows}', '$[*]' COLUMNS (row_id BIGINT PATH '$')) chosen
STRAIGHT_JOIN {schema}_messages m FORCE INDEX (PRIMARY) ON m.row_id = chosen.row_id
