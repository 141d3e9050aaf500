-- The second read finds a row that the first has skipped.
SELECT TRUE AS is_ours FROM {schema}_operations WHERE id = {id} AND token = {token} AND state = 0 FOR UPDATE SKIP LOCKED;
SELECT FALSE AS is_ours FROM {schema}_operations WHERE id = {id} AND token = {token} AND state = 0
