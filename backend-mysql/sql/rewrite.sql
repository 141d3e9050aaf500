-- A time is NULL where its distance from now is. Completed is final, whoever asks.
UPDATE {schema}_operations
SET state = ?, token = ?, lease_until = {now} + ?, finished_at = {now} + ?, expires_at = {now} + retention + ?,
    verdict = ?, content = IF(redacted, NULL, CAST(? AS BINARY))
WHERE id = ? AND state <> 2 AND (? OR (state = 0 AND token = ?))
