-- The transaction has the lock already. Asking for it gives the latest version, whatever the snapshot.
SELECT {message}, headers, payload FROM {schema}_messages m WHERE row_id = {row} FOR UPDATE
