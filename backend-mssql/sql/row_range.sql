SELECT (
    SELECT MAX(row_id) FROM (
        SELECT TOP (@limit) row_id FROM [{schema}].messages WITH (INDEX (messages_present), {committed})
        WHERE row_id > @after ORDER BY row_id
    ) AS first_ones
) AS end_row, (
    SELECT MAX(row_id) FROM [{schema}].messages WITH (INDEX (messages_present), {committed})
) AS last_row;
