DELETE FROM {schema}_operations WHERE id = {id}
