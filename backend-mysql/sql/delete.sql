-- One row, by its primary key. Given a list, either server may scan a small table and wait for locked rows.
DELETE FROM {schema}_{table} WHERE {key}
