CONCAT('onceward', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '.{schema}.', {id}), 224))
