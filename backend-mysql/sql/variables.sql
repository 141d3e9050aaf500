SHOW VARIABLES WHERE Variable_name LIKE 'rpl_semi_sync_%' OR Variable_name IN (
    'autocommit', 'binlog_format', 'completion_type', 'group_replication_group_name', 'group_replication_single_primary_mode',
    'innodb_flush_log_at_trx_commit', 'innodb_read_only', 'innodb_rollback_on_timeout', 'log_bin', 'max_allowed_packet',
    'read_only', 'sql_mode', 'sync_binlog', 'version', 'wsrep_on')
