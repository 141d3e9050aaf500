DELETE FROM {schema}_controls WHERE queue = {queue} AND name = {name}
