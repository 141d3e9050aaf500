SELECT queue, tenant FROM {schema}_limit_usage WHERE tenant <> x'' AND spent_until <= {now} - {kept} LIMIT {limit}
FOR UPDATE SKIP LOCKED
