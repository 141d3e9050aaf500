-- The limit on idling frees the lock of a process that has frozen.
SET wait_timeout = CAST(LEAST(@@wait_timeout, {seconds}) AS SIGNED);
SELECT GET_LOCK(CONCAT('onceward', SHA2(CONCAT(DATABASE(), '.{schema}'), 224)), 3500) AS named
