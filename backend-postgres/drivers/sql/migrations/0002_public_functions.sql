-- `enqueue` gains a parameter. Two functions of one name would make every call ambiguous, so the old one
-- is renamed. It stays for any view or function that is bound to it.
ALTER FUNCTION "{schema}".enqueue RENAME TO enqueue_version_1;

CREATE FUNCTION "{schema}".enqueue(
    queue        text,
    payload      bytea,
    message_id   text DEFAULT NULL,
    message_type text DEFAULT NULL,
    content_type text DEFAULT NULL,
    headers      jsonb DEFAULT NULL,
    ordering_key text DEFAULT NULL,
    delay        interval DEFAULT NULL,
    send_at      timestamptz DEFAULT NULL,
    deadline     timestamptz DEFAULT NULL,
    max_payload  integer DEFAULT 2097152,
    tenant       text DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_id      text := coalesce(message_id, gen_random_uuid()::text);
    v_headers bytea;
    v_hash    bigint;
    v_now     timestamptz;
BEGIN
    PERFORM "{schema}".require_name('queue', queue),
            "{schema}".require(payload IS NOT NULL, 'payload', 'it may be empty, but not NULL'),
            "{schema}".require_size('payload', octet_length(payload), max_payload),
            "{schema}".require_id('message id', message_id),
            "{schema}".require_id('message type', message_type),
            "{schema}".require_id('content type', content_type),
            "{schema}".require_id('ordering key', ordering_key),
            "{schema}".require(coalesce(jsonb_typeof(headers), 'object') = 'object', 'headers', 'they must be a JSON object');
    PERFORM "{schema}".require_name('tenant', tenant) WHERE tenant IS NOT NULL;
    PERFORM "{schema}".require_id('header name', h.key),
            "{schema}".require(lower(h.key COLLATE "C") NOT LIKE 'onceward-%', 'header name', 'the prefix onceward- is reserved'),
            "{schema}".require(jsonb_typeof(h.value) = 'string', 'header value', 'it must be a JSON string')
    FROM jsonb_each(headers) h;
    SELECT coalesce(string_agg(int4send(octet_length(n)) || n || int4send(octet_length(v)) || v, ''::bytea), '') INTO v_headers
    FROM jsonb_each_text(headers) h, convert_to(h.key, 'UTF8') n, convert_to(h.value, 'UTF8') v;
    PERFORM "{schema}".require_size('set of headers', octet_length(v_headers), 65536);

    IF ordering_key IS NOT NULL THEN
        v_hash := ('x' || encode(substr("{schema}".hash_parts('ordering', queue, ordering_key), 1, 8), 'hex'))::bit(64)::bigint;
        INSERT INTO "{schema}".ordering_keys VALUES (v_hash)
        ON CONFLICT (ordering_hash) DO UPDATE SET ordering_hash = excluded.ordering_hash WHERE false;
    END IF;
    v_now := clock_timestamp();
    INSERT INTO "{schema}".messages (queue, message_id, payload, headers, message_type, content_type, ordering_key, ordering_hash,
                                     own_tenant, deadline, stage, created_at, visible_at)
    VALUES (queue, v_id, payload, v_headers, message_type, content_type, ordering_key, v_hash,
            tenant, deadline, (v_hash IS NOT NULL)::integer, v_now,
            least(greatest(v_now, v_now + least(coalesce(delay, '0'), '36500 days'), send_at), '9999-12-31 23:59:59+00'));
    RETURN v_id;
END $$;

-- The new one gets the old one's owner and grants, and no others.
DO $$
DECLARE
    v_old   pg_catalog.pg_proc := (SELECT p FROM pg_catalog.pg_proc p WHERE p.oid = '"{schema}".enqueue_version_1'::regproc);
    v_grant record;
BEGIN
    EXECUTE format('ALTER FUNCTION "{schema}".enqueue OWNER TO %s', v_old.proowner::regrole);
    FOR v_grant IN
        SELECT false AS is_kept, a.* FROM pg_catalog.pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
        WHERE p.oid = '"{schema}".enqueue'::regproc
        UNION ALL
        SELECT true, a.* FROM aclexplode(coalesce(v_old.proacl, acldefault('f', v_old.proowner))) a
        ORDER BY 1
    LOOP
        EXECUTE format(CASE WHEN NOT v_grant.is_kept THEN 'REVOKE ALL ON FUNCTION %s FROM %s'
                            WHEN v_grant.is_grantable THEN 'GRANT EXECUTE ON FUNCTION %s TO %s WITH GRANT OPTION'
                            ELSE 'GRANT EXECUTE ON FUNCTION %s TO %s' END,
                       '"{schema}".enqueue', CASE v_grant.grantee WHEN 0 THEN 'PUBLIC' ELSE v_grant.grantee::regrole::text END);
    END LOOP;
    -- An owner may have let callers enqueue without any right to the tables.
    IF v_old.prosecdef THEN
        ALTER FUNCTION "{schema}".enqueue SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
    END IF;
END $$;
