UPDATE "{schema}".messages
SET visible_at = (SELECT visible_at - $1::interval), lease_until = (SELECT lease_until - $1), created_at = (SELECT created_at - $1),
    first_attempt_at = (SELECT first_attempt_at - $1), deadline = (SELECT deadline - $1)
