coalesce(own_tenant, CASE WHEN operation_space = 0 THEN operation_scope END, '')
