SELECT space, count(*) FILTER (WHERE state = 1) AS processing,
       count(*) FILTER (WHERE state = 3 OR lease_until <= statement_timestamp()) AS failed,
       count(*) FILTER (WHERE lease_until > statement_timestamp()) AS running,
       (extract(epoch FROM statement_timestamp() - min(created_at) FILTER (WHERE lease_until > statement_timestamp())) * 1000000)::bigint AS oldest_running
FROM (SELECT space, state, lease_until, created_at FROM "{schema}".operations WHERE purge_at IS NULL LIMIT $1) unfinished
GROUP BY space
