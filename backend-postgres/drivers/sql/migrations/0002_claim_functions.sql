-- Takes a key's lock, which is the one that every other claim takes, and says whether the key is
-- free. With `p_raise` it fails instead of answering false. Each expression is set up anew in each
-- transaction, so the common path has as few as it can.
CREATE FUNCTION "{schema}".lock_key(p_id bytea, p_raise boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_free boolean;
BEGIN
    IF pg_try_advisory_xact_lock(hashtextextended('{schema}' || encode(p_id, 'hex'), 0)) THEN
        IF current_setting('transaction_isolation') = 'read committed' AND current_setting('transaction_read_only') = 'off' THEN
            -- A later statement than the lock, so that it sees the last holder's commit.
            PERFORM FROM "{schema}".operations WHERE id = p_id;
            IF NOT FOUND THEN
                RETURN true;
            END IF;
        ELSE
            -- The snapshot is older than the lock, so only the unique index can tell. A session that
            -- cannot write fails here too, before the caller has done any work.
            BEGIN
                INSERT INTO "{schema}".operations (id, space, scope, key, fingerprint, token, state, retention, created_at)
                VALUES (p_id, 0, '', '', '', gen_random_uuid(), 0, '0', now()) ON CONFLICT (id) DO NOTHING;
                v_free := FOUND;
                RAISE SQLSTATE 'OW000';
            EXCEPTION WHEN SQLSTATE 'OW000' THEN
                IF v_free THEN
                    RETURN true;
                END IF;
            END;
        END IF;
    END IF;
    IF p_raise THEN
        RAISE SQLSTATE 'OW001' USING MESSAGE = 'Onceward met a repeated key; this is not a fault';
    END IF;
    RETURN false;
END $$;

-- For each id: NULL if it has a row, and otherwise whether its lock was free. Reading first keeps replays
-- from finding each other busy. Citus would take a lock on a worker if its statement named a table, and
-- the other claims lock on the coordinator.
CREATE FUNCTION "{schema}".lock_new_keys(p_ids bytea[]) RETURNS boolean[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    v_stored boolean[] := ARRAY(SELECT (SELECT true FROM "{schema}".operations o WHERE o.id = k.id) FROM unnest(p_ids) k (id));
BEGIN
    RETURN ARRAY(SELECT CASE WHEN stored IS NULL THEN pg_try_advisory_xact_lock(hashtextextended('{schema}' || encode(id, 'hex'), 0)) END
                 FROM unnest(p_ids, v_stored) k (id, stored));
END $$;

-- The query of the cursor `onceward_guard`. A cursor WITH HOLD runs when its transaction commits.
CREATE FUNCTION "{schema}".refuse_commit() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination USING
        MESSAGE = 'only Onceward may commit this transaction, so it is rolled back',
        HINT = 'For a nested transaction, use a savepoint.';
END $$;

-- Fails if the cursor is gone, as it is once its transaction has ended.
CREATE FUNCTION "{schema}".close_guard() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_guard refcursor := 'onceward_guard';
BEGIN
    CLOSE v_guard;
    RETURN true;
END $$;
