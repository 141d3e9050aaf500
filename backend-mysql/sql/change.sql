UPDATE {schema}_messages
SET stage = ?, token = ?, visible_at = COALESCE(?, {now} + ?, visible_at), deadline = IF(?, NULL, deadline),
    redrives = COALESCE(?, redrives), message_id = COALESCE(?, message_id), failure = COALESCE(?, failure),
    attempts = ?, failures = ?, lapses = ?, strikes = ?, uncertain = ?, first_attempt_at = ?
WHERE row_id = ?
