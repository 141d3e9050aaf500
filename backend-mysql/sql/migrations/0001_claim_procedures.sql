-- Begins a transaction that holds a new claim, or begins none and returns a row. It sets the session as `begin.sql`
-- does, unless p_idle_seconds is NULL because that is done. It looks for an uncommitted twin in a transaction of
-- its own, since that may lock a gap. The named lock covers the time until the INSERT.
CREATE PROCEDURE IF NOT EXISTS {schema}_begin_claim(
    p_level TINYINT, p_idle_seconds INT, p_id BINARY(32), p_space TINYINT, p_scope VARBINARY(256), p_key VARBINARY(255),
    p_fingerprint VARBINARY(64), p_token BINARY(16), p_lease BIGINT, p_retention BIGINT, p_message_type VARBINARY(255),
    p_occurred_at BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_name VARBINARY(64) DEFAULT CONCAT('onceward', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '.{schema}.', p_id), 224));
    DECLARE v_twins INT;
    -- A duplicate key, or a locked row on either server.
    DECLARE EXIT HANDLER FOR 1062, 1205, 3572 BEGIN
        ROLLBACK AND NO CHAIN;
        SELECT RELEASE_LOCK(v_name) AS refused;
    END;

    IF p_idle_seconds THEN
        SET @onceward_auto = @@autocommit, @onceward_wait = @@wait_timeout, @onceward_lock = @@innodb_lock_wait_timeout,
            SESSION autocommit = 0, SESSION wait_timeout = CAST(LEAST(@@wait_timeout, p_idle_seconds) AS SIGNED),
            SESSION innodb_lock_wait_timeout = CAST(LEAST(@@innodb_lock_wait_timeout, p_idle_seconds) AS SIGNED);
    END IF;
    IF GET_LOCK(v_name, 0) THEN
        -- MariaDB takes no NOWAIT in a procedure. Each server runs one of these comments.
        /*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
        SELECT COUNT(*) INTO v_twins FROM {schema}_operations WHERE id = p_id FOR UPDATE /*!80000 NOWAIT */;
    END IF;
    -- This also ends one that the connection's last user left open, which the caller would take for a claim.
    ROLLBACK AND NO CHAIN;
    IF v_twins = 0 THEN
        IF p_level THEN
            CASE p_level
                WHEN 1 THEN SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                WHEN 2 THEN SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                ELSE SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
            END CASE;
        END IF;
        SAVEPOINT onceward;
        INSERT INTO {schema}_operations (
            id, space, scope, `key`, fingerprint, state, token, retention, created_at, lease_until, message_type, occurred_at)
        VALUES (p_id, p_space, p_scope, p_key, p_fingerprint, 0, p_token, p_retention, {now}, created_at + p_lease,
                p_message_type, p_occurred_at);
        DO RELEASE_LOCK(v_name);
    ELSE
        SELECT RELEASE_LOCK(v_name) AS refused;
    END IF;
END //

-- Finishes that claim, with at most one live and unordered message, and commits. It returns a row if it does not.
-- Nobody else has seen the operation, so it cannot have been redacted.
CREATE PROCEDURE IF NOT EXISTS {schema}_commit_claim(
    p_restore BOOLEAN, p_id BINARY(32), p_token BINARY(16), p_state TINYINT, p_verdict LONGBLOB, p_content LONGBLOB,
    p_queue VARBINARY(256), p_message_id VARBINARY(255), p_delay BIGINT, p_not_before BIGINT,
    p_message_type VARBINARY(255), p_content_type VARBINARY(255), p_deadline BIGINT, p_space TINYINT,
    p_scope VARBINARY(256), p_key VARBINARY(255), p_tenant VARBINARY(256), p_decides BINARY(32), p_headers LONGBLOB,
    p_payload LONGBLOB)
SQL SECURITY INVOKER
BEGIN
    RELEASE SAVEPOINT onceward;
    UPDATE {schema}_operations
    SET state = p_state, lease_until = NULL, finished_at = IF(p_state >= 2, {now}, NULL),
        expires_at = IF(p_state = 2, {now} + retention, NULL), verdict = p_verdict, content = p_content
    WHERE id = p_id AND token = p_token AND state = 0;
    IF ROW_COUNT() = 1 THEN
        IF LENGTH(p_queue) THEN
            INSERT INTO {schema}_messages (
                created_at, stage, queue, message_id, visible_at, message_type, content_type, deadline,
                operation_space, operation_scope, operation_key, own_tenant, decides, headers, payload)
            VALUES ({now}, 0, p_queue, p_message_id, GREATEST(created_at + p_delay, p_not_before), p_message_type,
                    p_content_type, p_deadline, p_space, p_scope, p_key, p_tenant, p_decides, p_headers, p_payload);
        END IF;
        COMMIT;
        IF p_restore THEN
            SET SESSION autocommit = @onceward_auto, SESSION wait_timeout = @onceward_wait,
                SESSION innodb_lock_wait_timeout = @onceward_lock;
        END IF;
    ELSE
        SELECT FALSE AS committed;
    END IF;
END //
