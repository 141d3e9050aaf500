-- EXPLAIN needs the rights of the statement, and runs nothing.
EXPLAIN INSERT INTO {schema}_{table} () VALUES ();
EXPLAIN UPDATE {schema}_{table} SET {column} = {column} WHERE FALSE;
EXPLAIN DELETE FROM {schema}_{table} WHERE FALSE
