SELECT TOP (@limit) stored_at, number, data,
    CASE WHEN DATALENGTH(content) <= @max_content THEN content END AS content
FROM [{schema}].history WITH ({committed})
WHERE {entries} AND stored_at BETWEEN @since AND @before AND (stored_at < @before OR number < @number)
ORDER BY stored_at DESC, number DESC;
