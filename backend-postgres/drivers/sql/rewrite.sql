-- Testing the state, and not `purge_at`, keeps the planner from scanning the whole index of unfinished rows.
UPDATE "{schema}".operations o
SET state = r.state, token = r.token, verdict = r.verdict, content = CASE WHEN NOT o.redacted THEN r.content END,
    lease_until = (SELECT statement_timestamp() + r.lease WHERE r.state = 0),
    finished_at = (SELECT statement_timestamp() WHERE r.state >= 2),
    expires_at = (SELECT statement_timestamp() + o.retention WHERE r.state = 2),
    purge_at = (SELECT statement_timestamp() + o.retention WHERE r.state = 2)
FROM unnest($1::bytea[], $2::smallint[], $3::uuid[], $4::interval[], $5::bytea[], $6::bytea[]) r (id, state, token, lease, verdict, content)
WHERE o.id = r.id AND o.state <> 2
