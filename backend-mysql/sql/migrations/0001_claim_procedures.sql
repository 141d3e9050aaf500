-- Begins a transaction that holds a new claim, or begins none. It looks for an uncommitted twin before the
-- transaction, where a gap lock ends with its statement. The named lock covers the time until the INSERT.
CREATE PROCEDURE IF NOT EXISTS {schema}_begin_claim(
    p_level TINYINT, p_idle_seconds INT, p_id BINARY(32), p_space TINYINT, p_scope VARBINARY(256), p_key VARBINARY(255),
    p_fingerprint VARBINARY(64), p_token BINARY(16), p_lease BIGINT, p_retention BIGINT, p_message_type VARBINARY(255),
    p_occurred_at BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_name VARBINARY(64) DEFAULT CONCAT('onceward', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '.{schema}.', p_id), 224));
    DECLARE v_twins INT DEFAULT 1;
    -- A duplicate key, or a locked row on either server.
    DECLARE EXIT HANDLER FOR 1062, 1205, 3572 BEGIN
        ROLLBACK AND NO CHAIN;
        DO RELEASE_LOCK(v_name);
    END;

    IF GET_LOCK(v_name, 0) THEN
        -- MariaDB takes no NOWAIT in a procedure. Each server runs one of these comments.
        /*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
        SELECT COUNT(*) INTO v_twins FROM {schema}_operations WHERE id = p_id FOR UPDATE /*!80000 NOWAIT */;
    END IF;
    -- The caller takes an open transaction for a claim, so none may be left from the connection's last user.
    ROLLBACK AND NO CHAIN;
    IF v_twins = 0 THEN
        IF p_level > 0 THEN
            CASE p_level
                WHEN 1 THEN SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                WHEN 2 THEN SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                ELSE SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
            END CASE;
        END IF;
        START TRANSACTION;
        SAVEPOINT onceward;
        INSERT INTO {schema}_operations (
            id, space, scope, `key`, fingerprint, state, token, retention, created_at, lease_until, message_type, occurred_at)
        VALUES (p_id, p_space, p_scope, p_key, p_fingerprint, 0, p_token, p_retention, {now}, {now} + p_lease,
                p_message_type, p_occurred_at);
        SET @onceward_auto = @@autocommit, @onceward_wait = @@wait_timeout,
            SESSION autocommit = 0, SESSION wait_timeout = CAST(LEAST(@@wait_timeout, p_idle_seconds) AS SIGNED);
    END IF;
    DO RELEASE_LOCK(v_name);
END //

-- Finishes that claim, with at most one unordered message, and commits. It returns a row if it does not.
CREATE PROCEDURE IF NOT EXISTS {schema}_commit_claim(
    p_id BINARY(32), p_token BINARY(16), p_state TINYINT, p_verdict LONGBLOB, p_content LONGBLOB, p_has_message BOOLEAN,
    p_queue VARBINARY(256), p_message_id VARBINARY(255), p_stage TINYINT, p_delay BIGINT, p_not_before BIGINT,
    p_message_type VARBINARY(255), p_content_type VARBINARY(255), p_ordering_key VARBINARY(255), p_ordering_hash BINARY(32),
    p_deadline BIGINT, p_space TINYINT, p_scope VARBINARY(256), p_key VARBINARY(255), p_tenant VARBINARY(256),
    p_decides BINARY(32), p_failure LONGBLOB, p_headers LONGBLOB, p_payload LONGBLOB)
SQL SECURITY INVOKER
BEGIN
    RELEASE SAVEPOINT onceward;
    UPDATE {schema}_operations
    SET state = p_state, lease_until = NULL, finished_at = IF(p_state >= 2, {now}, NULL),
        expires_at = IF(p_state = 2, {now} + retention, NULL), verdict = p_verdict, content = IF(redacted, NULL, p_content)
    WHERE id = p_id AND token = p_token AND state = 0;
    IF ROW_COUNT() = 1 THEN
        IF p_has_message THEN
            INSERT INTO {schema}_messages (
                queue, message_id, stage, visible_at, message_type, content_type, ordering_key, ordering_hash, deadline,
                operation_space, operation_scope, operation_key, own_tenant, decides, failure, headers, payload, created_at)
            VALUES (p_queue, p_message_id, p_stage, GREATEST({now} + p_delay, p_not_before), p_message_type, p_content_type,
                    p_ordering_key, p_ordering_hash, p_deadline, p_space, p_scope, p_key, p_tenant, p_decides, p_failure,
                    p_headers, p_payload, {now});
        END IF;
        COMMIT;
        SET SESSION autocommit = @onceward_auto, SESSION wait_timeout = @onceward_wait;
    ELSE
        SELECT FALSE AS committed;
    END IF;
END //
