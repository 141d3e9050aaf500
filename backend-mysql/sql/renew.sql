UPDATE {schema}_operations SET lease_until = {now} + {lease} WHERE id = {id}
