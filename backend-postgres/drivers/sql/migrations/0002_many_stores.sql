-- Those of the queues that have work. OFFSET 0 keeps each test a probe of an index, where the planner
-- might otherwise hash every queue's messages.
CREATE FUNCTION "{schema}".queues_with_work(p_queues text[], p_pauses text[]) RETURNS text[]
LANGUAGE plpgsql {pinned_plans} AS $$
BEGIN
    RETURN ARRAY(
        SELECT q.name FROM unnest(p_queues) q (name)
        WHERE EXISTS (SELECT FROM "{schema}".messages
                      WHERE queue = q.name AND deadline <= statement_timestamp() AND stage <> 3 AND token IS NULL OFFSET 0)
           OR (EXISTS (SELECT FROM "{schema}".messages WHERE queue = q.name AND stage = 0 AND visible_at <= statement_timestamp()
                         AND (lease_until IS NULL OR lease_until <= statement_timestamp()) OFFSET 0)
               OR EXISTS (SELECT FROM "{schema}".messages WHERE queue = q.name AND stage = 1 OFFSET 0))
              AND NOT EXISTS (SELECT FROM "{schema}".controls c WHERE c.queue = q.name AND c.name = ANY (p_pauses)
                                AND (c.expires_at IS NULL OR c.expires_at > statement_timestamp()) OFFSET 0));
END $$;

-- Asks each schema's own function, which keeps its plan. A schema that is locked, as by a migration,
-- fails the call at once and does not keep the others waiting.
CREATE FUNCTION "{schema}".find_work(p_schemas text[], p_queues text[], p_pauses text[])
RETURNS TABLE (schema_name text, queue text)
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    v_queues text[];
BEGIN
    FOREACH schema_name IN ARRAY p_schemas LOOP
        EXECUTE format('SELECT %I.queues_with_work($1, $2)', schema_name) INTO v_queues USING p_queues, p_pauses;
        FOREACH queue IN ARRAY v_queues LOOP
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;
