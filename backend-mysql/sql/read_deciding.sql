SELECT {message}, headers, payload FROM {schema}_messages m FORCE INDEX (provider_key) WHERE deciding_id = {id} LIMIT 2
