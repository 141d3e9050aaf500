-- The try-lock keeps the insert from waiting for an uncommitted twin. A loser then reads the row, and is
-- busy if there is none. Without RETURNING, Citus would count a row that ON CONFLICT has left out.
{insert_claims}
FROM (VALUES ($1::bytea, $2::smallint, $3::text, $4::text, $5::bytea, $6::uuid, $7::smallint, $8::interval, $9::interval,
              $10::bytea, $11::bytea, $12::text, $13::timestamptz, $14::bytea, $15::boolean))
     c (id, space, scope, key, fingerprint, token, state, lease, retention, verdict, content, message_type, occurred_at, payload, provisional)
WHERE ("{schema}".lock_new_keys(ARRAY[$1]))[1]
ON CONFLICT (id) DO NOTHING
RETURNING 1
