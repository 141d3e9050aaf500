-- A message that becomes ready joins the back of its queue, so that one key cannot starve the rest.
UPDATE {schema}_messages FORCE INDEX (PRIMARY)
SET stage = {stage}, visible_at = IF({stage} = 2, visible_at, GREATEST(visible_at, {now}))
WHERE {rows} AND stage IN (1, 2)
