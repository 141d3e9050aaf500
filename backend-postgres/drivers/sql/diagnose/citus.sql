-- It runs only where the extension is installed.
WITH tables AS (
    SELECT c.relname, c.relname = ANY ($1) AS is_ours, p.partmethod, p.repmodel, p.colocationid
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_catalog.pg_dist_partition p ON p.logicalrelid = c.oid
    WHERE n.nspname = '{schema}' AND c.relkind IN ('r', 'p')
), home AS (
    SELECT EXISTS (SELECT FROM pg_catalog.pg_dist_schema d JOIN pg_catalog.pg_namespace n ON n.oid = d.schemaid
                   WHERE n.nspname = '{schema}') AS is_distributed
), nodes AS (
    SELECT format('%s:%s', nodename, nodeport) AS node, success, CASE WHEN success THEN result::json END AS has,
           statement_timestamp() AS asked_at, clock_timestamp() AS answered_at
    FROM pg_catalog.run_command_on_workers($$
        SELECT json_build_object('now', clock_timestamp(), 'lock_timeout', current_setting('lock_timeout'), 'durable', 'off' NOT IN
            (current_setting('fsync'), current_setting('full_page_writes'), current_setting('synchronous_commit')))$$)
)
SELECT 'critical', 'this is a worker node, which takes other locks and numbers messages from another range; connect every process to the coordinator'
WHERE (SELECT groupid FROM pg_catalog.pg_dist_local_group) <> 0
UNION ALL
SELECT 'critical', format('%s must not be sharded by row or be a reference table; undistribute it, and call citus_schema_distribute(%L)', relname, '{schema}')
FROM tables, home WHERE is_ours AND NOT is_distributed AND (partmethod <> 'n' OR repmodel = 't' OR colocationid <> 0)
UNION ALL
SELECT 'warning', format('the schema is not distributed, so it stays on the coordinator; call citus_schema_distribute(%L)', '{schema}')
FROM home WHERE NOT is_distributed AND EXISTS (SELECT FROM nodes) AND EXISTS (SELECT FROM tables WHERE is_ours)
UNION ALL
SELECT 'warning', 'the schema holds no table of the application, so a request may commit on two nodes; keep the tenants'' tables in it'
FROM home WHERE is_distributed AND NOT EXISTS (SELECT FROM tables WHERE NOT is_ours)
UNION ALL
SELECT 'critical', format('%s is off, so row locks end too early and a message can be leased twice; turn it on', name)
FROM unnest(ARRAY['citus.function_opens_transaction_block', 'citus.select_opens_transaction_block']) name
WHERE current_setting(name) = 'off'
UNION ALL
SELECT 'critical', 'citus.propagate_set_commands makes worker nodes run the whole text that begins a transaction, so requests fail; set it to none'
WHERE current_setting('citus.propagate_set_commands') <> 'none'
UNION ALL
SELECT 'critical', format('the role %I lacks USAGE on the sequence %s, which Citus needs to number messages; grant it', current_user, c.relname)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace, home
WHERE is_distributed AND n.nspname = '{schema}' AND c.relname = 'messages_row_id_seq'
  AND CASE WHEN c.relkind = 'S' THEN NOT has_sequence_privilege(c.oid, 'USAGE') END
UNION ALL
SELECT 'warning', format('nothing bounds a wait for a lock on the node %s; set lock_timeout for the role %I', node, current_user)
FROM nodes WHERE has ->> 'lock_timeout' = '0'
UNION ALL
SELECT 'warning', format('the node %s does not answer, and the stores on it are down', node) FROM nodes WHERE NOT success
UNION ALL
SELECT 'critical', format('commits are not durable on the node %s; turn on fsync, full_page_writes and synchronous_commit', node)
FROM nodes WHERE has ->> 'durable' = 'false'
UNION ALL
SELECT 'warning', format('the clock of the node %s is over a second from the coordinator''s, and leases use both', node)
FROM nodes WHERE (has ->> 'now')::timestamptz NOT BETWEEN asked_at - interval '1 s' AND answered_at + interval '1 s'
