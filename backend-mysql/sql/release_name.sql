DO RELEASE_LOCK({lock_name})
