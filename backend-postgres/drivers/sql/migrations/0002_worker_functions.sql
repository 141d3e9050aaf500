-- A message can now die in the middle of its ordering key, when its deadline passes. So the first two
-- functions, which code that knows only version 1 calls too, no longer take a dead message for a
-- head. They call nothing new, so that such code needs no new grant.

CREATE OR REPLACE FUNCTION "{schema}".remove_messages(p_rows bigint[], p_fences uuid[]) RETURNS smallint[]
LANGUAGE plpgsql {pinned_plans} AS $$
DECLARE
    v_locked record := "{schema}".lock_fenced(p_rows, p_fences);
    v_hashes bigint[];
    v_rows   bigint[];
    v_heads  boolean[];
    v_now    timestamptz := clock_timestamp();
BEGIN
    WITH removed AS (DELETE FROM "{schema}".messages WHERE ctid = ANY (v_locked.places) RETURNING ordering_hash, row_id, stage)
    SELECT array_agg(ordering_hash), array_agg(row_id), array_agg(stage = 0) INTO v_hashes, v_rows, v_heads
    FROM removed WHERE ordering_hash IS NOT NULL;

    -- A later statement, so that it sees whatever was parked before we had the locks. Behind a head
    -- the successor is ready; behind one that may be from the middle, it must be checked again.
    IF v_rows IS NOT NULL THEN
        UPDATE "{schema}".messages m
        SET stage = CASE WHEN woken.ready THEN 0 ELSE 1 END, visible_at = greatest(m.visible_at, v_now)
        FROM (SELECT s.row_id, bool_or(r.head) AS ready
              FROM unnest(v_hashes, v_rows, v_heads) r (ordering_hash, row_id, head),
                   LATERAL (SELECT n.row_id FROM "{schema}".messages n
                            WHERE (n.ordering_hash, n.row_id) > (r.ordering_hash, r.row_id) AND n.ordering_hash <= r.ordering_hash
                            ORDER BY n.ordering_hash, n.row_id LIMIT 1) s
              GROUP BY s.row_id) woken
        WHERE m.row_id = woken.row_id AND m.stage IN (1, 2);
    END IF;
    RETURN v_locked.results;
END $$;

-- Actions: 1 hold, 2 reschedule, 3 bury, 4 redrive.
CREATE OR REPLACE FUNCTION "{schema}".change_messages(
    p_rows bigint[], p_fences uuid[], p_actions smallint[], p_tokens uuid[], p_delays interval[], p_failure bytea[],
    p_attempts integer[], p_failures integer[], p_lapses integer[], p_strikes integer[], p_uncertain boolean[],
    p_first_attempt_at timestamptz[]
) RETURNS smallint[]
LANGUAGE plpgsql {pinned_plans} AS $$
DECLARE
    v_locked record := "{schema}".lock_fenced(p_rows, p_fences);
    v_now    timestamptz := clock_timestamp();
BEGIN
    UPDATE "{schema}".messages m
    SET token = CASE WHEN s.action = 1 THEN coalesce(s.token, m.token) END,
        visible_at = CASE WHEN s.action = 1 THEN m.visible_at WHEN s.action = 2 THEN (SELECT v_now + s.delay) ELSE v_now END,
        lease_until = CASE WHEN s.action = 1 THEN m.lease_until END,
        stage = CASE WHEN s.action = 3 THEN 3 WHEN s.action = 4 THEN (m.ordering_hash IS NOT NULL)::integer ELSE m.stage END,
        deadline = CASE WHEN s.action <> 4 THEN m.deadline END,
        failure = coalesce(s.failure, m.failure),
        attempts = s.attempts, failures = s.failures, lapses = s.lapses, strikes = s.strikes,
        uncertain = s.uncertain, first_attempt_at = s.first_attempt_at
    FROM unnest(v_locked.places, p_actions, p_tokens, p_delays, p_failure,
                p_attempts, p_failures, p_lapses, p_strikes, p_uncertain, p_first_attempt_at)
         s (place, action, token, delay, failure, attempts, failures, lapses, strikes, uncertain, first_attempt_at)
    WHERE m.ctid = s.place;
    RETURN v_locked.results;
END $$;

-- The same, and it also counts a redrive, gives a redriven message the id that it asks for, and a
-- rescheduled one the due time.
CREATE FUNCTION "{schema}".change_messages(
    p_rows bigint[], p_fences uuid[], p_actions smallint[], p_tokens uuid[], p_delays interval[], p_failure bytea[],
    p_attempts integer[], p_failures integer[], p_lapses integer[], p_strikes integer[], p_uncertain boolean[],
    p_first_attempt_at timestamptz[], p_redrives integer[], p_due_at timestamptz[], p_ids text[]
) RETURNS smallint[]
LANGUAGE plpgsql {pinned_plans} AS $$
DECLARE
    v_results smallint[] := "{schema}".change_messages(p_rows, p_fences, p_actions, p_tokens, p_delays, p_failure,
        p_attempts, p_failures, p_lapses, p_strikes, p_uncertain, p_first_attempt_at);
BEGIN
    UPDATE "{schema}".messages m
    SET redrives = CASE WHEN s.action = 4 THEN s.redrives ELSE m.redrives END,
        message_id = coalesce(s.id, m.message_id),
        visible_at = CASE WHEN s.action = 2 THEN s.due_at ELSE m.visible_at END
    FROM unnest(p_rows, v_results, p_actions, p_redrives, p_due_at, p_ids) s (row_id, result, action, redrives, due_at, id)
    WHERE m.row_id = s.row_id AND s.result = 0 AND (s.action = 4 OR (s.action = 2 AND s.due_at IS NOT NULL));
    RETURN v_results;
END $$;

-- Removes leased messages, each of which is the head of its key, and waits for nobody. One whose
-- successor is locked, as by a caller's open resolve, is left in place and reported as busy.
CREATE FUNCTION "{schema}".remove_leased(p_rows bigint[], p_fences uuid[]) RETURNS smallint[]
LANGUAGE plpgsql {pinned_plans} AS $$
DECLARE
    v_locked     record := "{schema}".lock_fenced(p_rows, p_fences);
    v_results    smallint[] := v_locked.results;
    v_removed    integer;
    v_heads      tid[];
    v_successors tid[];
    v_busy       bigint[];
    v_row        bigint;
    v_now        timestamptz := clock_timestamp();
BEGIN
    DELETE FROM "{schema}".messages WHERE ctid = ANY (v_locked.places) AND ordering_hash IS NULL;
    GET DIAGNOSTICS v_removed = ROW_COUNT;
    IF v_removed = cardinality(array_remove(v_locked.places, NULL)) THEN
        RETURN v_results;
    END IF;

    -- A later statement than the locks, so that it sees whatever was parked before we had them.
    SELECT array_agg(h.ctid) FILTER (WHERE s.row_id IS NULL OR l.place IS NOT NULL),
           array_agg(l.place) FILTER (WHERE l.place IS NOT NULL),
           array_agg(h.row_id) FILTER (WHERE s.row_id IS NOT NULL AND l.place IS NULL)
    INTO v_heads, v_successors, v_busy
    FROM "{schema}".messages h
    LEFT JOIN LATERAL (SELECT n.row_id FROM "{schema}".messages n
                       WHERE (n.ordering_hash, n.row_id) > (h.ordering_hash, h.row_id) AND n.ordering_hash <= h.ordering_hash
                       ORDER BY n.ordering_hash, n.row_id LIMIT 1) s ON true
    LEFT JOIN LATERAL (SELECT n.ctid AS place FROM "{schema}".messages n WHERE n.row_id = s.row_id FOR UPDATE SKIP LOCKED) l ON true
    WHERE h.ctid = ANY (v_locked.places);

    DELETE FROM "{schema}".messages WHERE ctid = ANY (v_heads);
    UPDATE "{schema}".messages SET stage = 0, visible_at = greatest(visible_at, v_now)
    WHERE ctid = ANY (v_successors) AND stage IN (1, 2);
    FOREACH v_row IN ARRAY coalesce(v_busy, '{}') LOOP
        v_results[array_position(p_rows, v_row)] := 2;
    END LOOP;
    RETURN v_results;
END $$;

-- `lease`, with shares, a charge and more columns. That one stays, since a function's result cannot change under its callers.
CREATE FUNCTION "{schema}".lease_messages(
    p_queue text, p_limit integer, p_max_bytes bigint, p_lease interval, p_token uuid, p_after_time timestamptz, p_after_row bigint,
    p_tenants text[], p_shares integer[], p_charged boolean, p_version uuid, p_spenders text[], p_from timestamptz[], p_each interval[]
) RETURNS TABLE (
    was_due timestamptz, more boolean, read_at timestamptz,
    row_id bigint, queue text, message_id text, message_type text, content_type text, ordering_key text, deadline timestamptz,
    operation_space smallint, operation_scope text, operation_key text, own_tenant text, decides bytea,
    attempts integer, failures integer, lapses integer, strikes integer, redrives integer, uncertain boolean,
    first_attempt_at timestamptz, created_at timestamptz, visible_at timestamptz, payload bytea, headers bytea
)
LANGUAGE plpgsql {pinned_plans} AS $$
#variable_conflict use_column
DECLARE
    c_checks CONSTANT integer := 1000;
    v_now    timestamptz := clock_timestamp();
    v_more   boolean;
    v_places tid[];
    v_due    timestamptz[];
    v_cut    boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN;
    END IF;
    IF p_charged THEN
        INSERT INTO "{schema}".limit_usage AS u (queue, tenant, version) VALUES (p_queue, '', p_token)
        ON CONFLICT (queue, tenant) DO UPDATE SET version = p_token WHERE u.version = p_version;
        IF NOT FOUND THEN
            more := true;
            read_at := v_now;
            RETURN NEXT;
            RETURN;
        END IF;
    END IF;
    v_more := "{schema}".check_order(p_queue, v_now, c_checks) > c_checks / 2;

    IF cardinality(p_tenants) = 0 THEN
        SELECT array_agg(place) FILTER (WHERE fits), array_agg(visible_at) FILTER (WHERE fits), bool_or(NOT fits)
        INTO v_places, v_due, v_cut
        FROM (SELECT place, visible_at, row_number() OVER taken = 1 OR sum(size) OVER taken <= p_max_bytes AS fits
              FROM (SELECT ctid AS place, visible_at, octet_length(payload) + octet_length(headers) AS size
                    FROM "{schema}".messages
                    WHERE queue = p_queue AND stage = 0 AND visible_at <= v_now AND (visible_at, row_id) > (p_after_time, p_after_row)
                      AND (lease_until IS NULL OR lease_until <= v_now)
                    ORDER BY visible_at, row_id LIMIT p_limit FOR UPDATE SKIP LOCKED) due
              WINDOW taken AS (ROWS UNBOUNDED PRECEDING)) sized;
    ELSE
        SELECT array_agg(place) FILTER (WHERE fits), array_agg(visible_at) FILTER (WHERE fits), bool_or(NOT fits)
        INTO v_places, v_due, v_cut
        FROM (SELECT place, visible_at, row_number() OVER taken = 1 OR sum(size) OVER taken <= p_max_bytes AS fits
              FROM unnest(p_tenants, p_shares) s (tenant, share),
                   LATERAL (SELECT ctid AS place, visible_at, octet_length(payload) + octet_length(headers) AS size
                            FROM "{schema}".messages
                            WHERE queue = p_queue AND stage + 0 = 0 AND {tenant} = s.tenant AND visible_at <= v_now
                              AND (lease_until IS NULL OR lease_until <= v_now)
                            ORDER BY visible_at, row_id LIMIT s.share FOR UPDATE SKIP LOCKED) due
              WINDOW taken AS (ROWS UNBOUNDED PRECEDING)) sized;
    END IF;
    IF p_charged THEN
        PERFORM "{schema}".charge(p_queue, v_places, p_spenders, p_from, p_each);
    END IF;

    IF v_places IS NULL THEN
        SELECT visible_at INTO was_due FROM "{schema}".messages
        WHERE queue = p_queue AND stage = 0 AND visible_at > v_now ORDER BY visible_at, row_id LIMIT 1;
    ELSE
        RETURN QUERY
        UPDATE "{schema}".messages m
        SET token = p_token,
            lease_until = v_now + p_lease,
            attempts = least(m.attempts, 2147483646) + 1,
            lapses = least(m.lapses::bigint + (m.token IS NOT NULL)::integer, 2147483647),
            uncertain = m.uncertain OR m.token IS NOT NULL,
            first_attempt_at = coalesce(m.first_attempt_at, v_now)
        FROM unnest(v_places, v_due) taken (place, due)
        WHERE m.ctid = taken.place
        RETURNING taken.due, false, v_now,
                  m.row_id, m.queue, m.message_id, m.message_type, m.content_type, m.ordering_key, m.deadline,
                  m.operation_space, m.operation_scope, m.operation_key, m.own_tenant, m.decides,
                  m.attempts, m.failures, m.lapses, m.strikes, coalesce(m.redrives, 0), m.uncertain, m.first_attempt_at,
                  m.created_at, m.lease_until, m.payload, m.headers;
    END IF;
    more := v_more OR v_cut IS TRUE;
    read_at := v_now;
    RETURN NEXT;
END $$;

-- It does not return the table's own row type, since distributing the table on Citus would then drop it.
CREATE FUNCTION "{schema}".overdue_messages(p_queue text, p_limit bigint) RETURNS TABLE (
    row_id bigint, queue text, message_id text, message_type text, content_type text, ordering_key text, deadline timestamptz,
    operation_space smallint, operation_scope text, operation_key text, own_tenant text, decides bytea, has_token boolean,
    failure bytea, created_at timestamptz, attempts integer, failures integer, lapses integer, strikes integer, redrives integer,
    uncertain boolean, first_attempt_at timestamptz, visible_at timestamptz, payload_size integer, state smallint,
    payload bytea, headers bytea, read_at timestamptz
)
LANGUAGE plpgsql {pinned_plans} AS $$
BEGIN
    RETURN QUERY
    SELECT {message}, m.payload, m.headers, statement_timestamp() FROM "{schema}".messages m
    WHERE m.queue = p_queue AND m.deadline <= statement_timestamp() AND m.stage <> 3 AND m.token IS NULL
    ORDER BY m.deadline LIMIT p_limit;
END $$;
