-- For one queue of one schema. With constants, each test is one seek.
SELECT '{schema}' AS schema_name, {queue} AS queue FROM DUAL
WHERE EXISTS (SELECT 1 FROM {schema}_messages FORCE INDEX (overdue_or_dead) WHERE live_queue = {queue} AND live_deadline <= {now} AND token IS NULL)
   OR EXISTS (SELECT 1 FROM {schema}_messages FORCE INDEX (due) WHERE queue = {queue} AND (stage = 1 OR (stage = 0 AND visible_at <= {now})))
      AND NOT EXISTS (SELECT 1 FROM {schema}_controls WHERE queue = {queue} AND {pauses} AND (expires_at IS NULL OR expires_at > {now}))
