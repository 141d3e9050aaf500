-- For one schema, of any number in a batch. A row that is locked is being dealt with, or will be found
-- at the next poll.
SELECT N'{schema}' AS schema_name, q.queue
FROM {queues} AS q
WHERE EXISTS (SELECT 1 FROM [{schema}].messages AS m WITH (INDEX (messages_deadline), {committed})
              WHERE m.queue_bytes = q.queue AND m.deadline IS NOT NULL AND m.stage <> 3 AND m.deadline <= @now
                  AND m.token IS NULL)
    OR (EXISTS (SELECT 1 FROM [{schema}].messages AS m WITH (INDEX (messages_due), {committed})
                WHERE m.queue_bytes = q.queue AND m.stage = 0 AND m.visible_at <= @now)
        OR EXISTS (SELECT 1 FROM [{schema}].messages AS m WITH (INDEX (messages_due), {committed})
                   WHERE m.queue_bytes = q.queue AND m.stage = 1))
    AND NOT EXISTS (SELECT 1 FROM [{schema}].controls AS c WITH ({committed})
                    JOIN {pauses} AS p ON p.pause = c.name_bytes
                    WHERE c.queue_bytes = q.queue AND (c.expires_at IS NULL OR c.expires_at > @now));
