UPDATE {schema}_history SET stored_at = stored_at - ?1, expires_at = expires_at - ?1
