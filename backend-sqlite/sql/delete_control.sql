DELETE FROM {schema}_controls WHERE queue = ?1 AND name = ?2
