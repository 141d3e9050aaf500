CASE WHEN stage = 3 THEN 4
     WHEN token IS NOT NULL AND visible_at > {now} THEN 2
     WHEN stage = 2 THEN 3
     WHEN stage = 1 AND (SELECT e.row_id FROM {schema}_messages e FORCE INDEX (ordering)
                         WHERE e.ordering_hash = m.ordering_hash ORDER BY e.row_id LIMIT 1) < m.row_id THEN 3
     WHEN visible_at > {now} THEN 1
     ELSE 0 END
