-- It is set only where a message's tenant is not its operation's, so older rows and writers need no change.
ALTER TABLE "{schema}".messages ADD COLUMN own_tenant text COLLATE "C";

-- Every message, for turns between tenants and for counts. The planner cannot see that `stage + 0` is
-- `stage`, so each statement can use only the index that it is written for, whatever the statistics say.
CREATE INDEX messages_by_tenant ON "{schema}".messages (queue, (stage + 0), ({tenant}), visible_at, row_id) WHERE stage + 0 >= 0;

-- Pauses and limits.
CREATE TABLE "{schema}".controls (
    set_at     timestamptz NOT NULL,
    expires_at timestamptz,
    queue      text COLLATE "C",
    name       text COLLATE "C",
    value      text NOT NULL,
    PRIMARY KEY (queue, name)
);

-- How far each rate has been spent. The empty tenant is the whole queue, whose row has the version.
CREATE TABLE "{schema}".limit_usage (
    spent_until timestamptz,
    version     uuid,
    queue       text COLLATE "C",
    tenant      text COLLATE "C",
    PRIMARY KEY (queue, tenant)
) WITH (fillfactor = 50);

-- The messages that were leased under a limit. One counts only while its own row has a live lease, so
-- settlements and renewals need not know of this table.
CREATE TABLE "{schema}".limit_leases (
    row_id bigint,
    queue  text COLLATE "C",
    tenant text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, row_id)
) WITH (vacuum_index_cleanup = on, vacuum_truncate = false);

-- `check_order`, on the newest unchecked messages as well as the oldest. Any order of checks is safe.
CREATE FUNCTION "{schema}".check_both_ends(p_queue text, p_now timestamptz, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_moved integer := "{schema}".check_order(p_queue, p_now, p_limit);
BEGIN
    IF v_moved > p_limit / 2 THEN
        -- Only the first of a key is let go here. One that has a predecessor waits for `check_order`.
        UPDATE "{schema}".messages SET stage = 0, visible_at = greatest(visible_at, p_now)
        WHERE ctid = ANY (ARRAY(
            SELECT u.place
            FROM (SELECT ctid AS place, row_id, ordering_hash FROM "{schema}".messages WHERE queue = p_queue AND stage = 1
                  ORDER BY visible_at DESC, row_id DESC LIMIT p_limit FOR UPDATE SKIP LOCKED) u
            WHERE (SELECT m.row_id FROM "{schema}".messages m
                   WHERE (m.ordering_hash, m.row_id) < (u.ordering_hash, u.row_id) AND m.ordering_hash >= u.ordering_hash
                   ORDER BY m.ordering_hash DESC, m.row_id DESC LIMIT 1) IS NULL));
    END IF;
    RETURN v_moved;
END $$;

-- Returns the lanes, and then one row with the hints. Outside READ COMMITTED it returns nothing.
CREATE FUNCTION "{schema}".survey(p_queue text, p_oldest boolean, p_after text, p_limit integer)
RETURNS TABLE (tenant text, due bigint, more boolean, next_due bigint)
LANGUAGE plpgsql {pinned_plans} AS $$
DECLARE
    c_checks CONSTANT integer := 500;
    v_now    timestamptz := clock_timestamp();
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN;
    END IF;
    more := "{schema}".check_both_ends(p_queue, v_now, c_checks) > c_checks / 2;

    IF p_oldest THEN
        RETURN QUERY
        SELECT oldest.lane, count(*), NULL::boolean, NULL::bigint
        FROM (SELECT {tenant} AS lane FROM "{schema}".messages
              WHERE queue = p_queue AND stage = 0 AND visible_at <= v_now AND (lease_until IS NULL OR lease_until <= v_now)
              ORDER BY visible_at, row_id LIMIT p_limit) oldest
        GROUP BY oldest.lane;
    ELSE
        -- Each step seeks the next tenant's first message. No name has a control character, so the
        -- names from `after` and a 1 are those above `after`.
        RETURN QUERY
        WITH RECURSIVE lanes (lane, first_due) AS (
            SELECT p_after COLLATE "C", NULL::timestamptz
            UNION ALL
            SELECT step.* FROM lanes,
                LATERAL (SELECT {tenant}, visible_at FROM "{schema}".messages
                         WHERE queue = p_queue AND stage + 0 = 0 AND {tenant} >= coalesce(lanes.lane || chr(1), '')
                           AND (lease_until IS NULL OR lease_until <= v_now)
                         ORDER BY 1, 2 LIMIT 1) step
        )
        SELECT lane, (first_due <= v_now)::integer::bigint, NULL::boolean, NULL::bigint
        FROM lanes WHERE first_due IS NOT NULL LIMIT p_limit;
    END IF;

    SELECT (extract(epoch FROM visible_at - v_now) * 1000000)::bigint INTO next_due FROM "{schema}".messages
    WHERE queue = p_queue AND stage = 0 AND visible_at > v_now ORDER BY visible_at, row_id LIMIT 1;
    RETURN NEXT;
END $$;

CREATE FUNCTION "{schema}".read_usage(p_queue text, p_tenants text[])
RETURNS TABLE (tenant text, version uuid, spent_until timestamptz, running bigint, read_at timestamptz)
LANGUAGE plpgsql {pinned_plans} AS $$
BEGIN
    RETURN QUERY
    SELECT u.tenant, u.version, u.spent_until, NULL::bigint, NULL::timestamptz
    FROM "{schema}".limit_usage u WHERE u.queue = p_queue AND u.tenant = ANY (p_tenants || ''::text)
    UNION ALL
    SELECT l.tenant, NULL, NULL, count(*), NULL FROM "{schema}".limit_leases l
    WHERE l.queue = p_queue AND (SELECT m.lease_until > clock_timestamp() FROM "{schema}".messages m WHERE m.row_id = l.row_id)
    GROUP BY l.tenant
    UNION ALL
    SELECT NULL, NULL, NULL, NULL, clock_timestamp();
END $$;

-- Records the messages that a lease under limits is about to take. It has the queue's version locked.
-- Citus cannot make the generic plan of its inserts that the caller would force.
CREATE FUNCTION "{schema}".charge(p_queue text, p_places tid[], p_spenders text[], p_from timestamptz[], p_each interval[])
RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = auto AS $$
BEGIN
    DELETE FROM "{schema}".limit_leases l
    WHERE l.queue = p_queue AND (SELECT m.token FROM "{schema}".messages m WHERE m.row_id = l.row_id) IS NULL;

    WITH taken AS MATERIALIZED (
        SELECT row_id, {tenant} AS tenant FROM "{schema}".messages WHERE ctid = ANY (p_places)
    ), counted AS (
        INSERT INTO "{schema}".limit_leases (queue, row_id, tenant) SELECT p_queue, row_id, tenant FROM taken
        ON CONFLICT DO NOTHING
    )
    INSERT INTO "{schema}".limit_usage (queue, tenant, spent_until)
    SELECT p_queue, s.tenant, s.start + s.each * (SELECT count(*) FROM taken WHERE s.tenant IN ('', taken.tenant))
    FROM unnest(p_spenders, p_from, p_each) s (tenant, start, each)
    ON CONFLICT (queue, tenant) DO UPDATE SET spent_until = excluded.spent_until;
END $$;
