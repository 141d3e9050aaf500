IF(state = 0 AND lease_until <= {now}, 3, state)
