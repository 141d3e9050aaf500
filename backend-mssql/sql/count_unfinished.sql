-- Without row versions, this leaves out an operation while its state is being changed.
SELECT space,
    COUNT_BIG(CASE WHEN state = 1 THEN 1 END) AS processing,
    COUNT_BIG(CASE WHEN state = 3 OR (state = 0 AND lease_until <= @now) THEN 1 END) AS failed,
    COUNT_BIG(CASE WHEN state = 0 AND lease_until > @now THEN 1 END) AS running,
    @now - MIN(CASE WHEN state = 0 AND lease_until > @now THEN created_at END) AS oldest_running
FROM (
    SELECT TOP (@cap) space, state, lease_until, created_at
    FROM [{schema}].operations WITH (INDEX (operations_unfinished), {committed})
    WHERE state <> 2
) AS unfinished
GROUP BY space;
