-- A token that is still on a due row is a lease that lapsed. SET goes from left to right, so the token comes last.
UPDATE {schema}_messages FORCE INDEX (PRIMARY)
SET attempts = LEAST(attempts + 1, 2147483647), lapses = LEAST(lapses + (token IS NOT NULL), 2147483647),
    uncertain = uncertain OR token IS NOT NULL, first_attempt_at = COALESCE(first_attempt_at, {now}),
    visible_at = {now} + {lease}, token = {token}
WHERE {rows};
SELECT {message}, headers, payload FROM {schema}_messages m FORCE INDEX (PRIMARY) WHERE {rows}
