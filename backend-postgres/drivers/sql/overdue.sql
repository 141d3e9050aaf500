SELECT * FROM "{schema}".overdue_messages($1, $2)
