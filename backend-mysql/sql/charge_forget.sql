DELETE FROM {schema}_limit_leases WHERE queue = {queue} AND row_id = {row}
