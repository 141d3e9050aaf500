-- Entries are chosen first, so that no lock on an index is held during a wait for a row.
DECLARE @chosen TABLE (owner_hash bigint, stored_at bigint, number bigint);
INSERT INTO @chosen (owner_hash, stored_at, number)
SELECT owner_hash, stored_at, number FROM [{schema}].history WITH ({committed}) WHERE {entries};

UPDATE h SET content = NULL
FROM @chosen AS c
JOIN [{schema}].history AS h WITH (INDEX (history_pk), FORCESEEK, READCOMMITTEDLOCK)
    ON h.owner_hash = c.owner_hash AND h.stored_at = c.stored_at AND h.number = c.number
WHERE h.content IS NOT NULL
OPTION (FORCE ORDER, LOOP JOIN);
