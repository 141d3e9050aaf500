SELECT MIN(queue) AS queue FROM {schema}_messages FORCE INDEX (due) WHERE queue > {queue}
