SELECT 1 FROM {schema}_operations WHERE id = {id}
