SELECT GET_LOCK({lock_name}, 0) AS named
