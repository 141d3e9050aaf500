SELECT row_id FROM {schema}_messages FORCE INDEX (deciding) WHERE decides = {id}
