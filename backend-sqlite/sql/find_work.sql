-- For one schema. Any number are joined by UNION ALL.
SELECT '{schema}' AS schema_name, q.value AS queue FROM json_each(?2) q
WHERE EXISTS (SELECT 1 FROM {schema}_messages INDEXED BY {schema}_messages_deadline
              WHERE queue = q.value AND deadline IS NOT NULL AND stage <> 3 AND deadline <= ?1 AND token IS NULL)
   OR EXISTS (SELECT 1 FROM {schema}_messages INDEXED BY {schema}_messages_ready
              WHERE queue = q.value AND stage = 0 AND visible_at <= ?1)
      AND NOT EXISTS (SELECT 1 FROM {schema}_controls
                      WHERE queue = q.value AND name IN (SELECT value FROM json_each(?3))
                        AND (expires_at IS NULL OR expires_at > ?1))
