-- The token exists only in the claim's own transaction, or only for its holder.
UPDATE "{schema}".operations
SET state = $3, verdict = $4, content = CASE WHEN NOT redacted THEN $5::bytea END, lease_until = NULL,
    finished_at = (SELECT statement_timestamp() WHERE $3 >= 2),
    expires_at = (SELECT statement_timestamp() + retention WHERE $3 = 2),
    purge_at = (SELECT coalesce(purge_at, statement_timestamp() + retention) WHERE $3 = 2)
WHERE id = $1 AND token = $2 AND state = 0
