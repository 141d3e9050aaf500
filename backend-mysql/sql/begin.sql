-- The savepoint shows later whether this is still the same transaction. If the server ends it, later writes
-- must not commit one by one. Neither server has limits for one transaction, so the session's are lowered. Without
-- the one on locks, silent transactions that queue for a row would each hold it in turn.
START TRANSACTION;
SAVEPOINT onceward;
SET @onceward_auto = @@autocommit, @onceward_wait = @@wait_timeout, @onceward_lock = @@innodb_lock_wait_timeout,
    autocommit = 0, wait_timeout = CAST(LEAST(@@wait_timeout, {idle}) AS SIGNED),
    innodb_lock_wait_timeout = CAST(LEAST(@@innodb_lock_wait_timeout, {lock}) AS SIGNED)
