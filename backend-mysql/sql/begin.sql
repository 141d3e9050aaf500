-- The savepoint shows later whether this is still the same transaction. If the server ends it, later writes
-- must not commit one by one. Neither server limits idling for one transaction, so the session's limit is lowered.
START TRANSACTION;
SAVEPOINT onceward;
SET @onceward_auto = @@autocommit, @onceward_wait = @@wait_timeout,
    autocommit = 0, wait_timeout = CAST(LEAST(@@wait_timeout, {seconds}) AS SIGNED)
