SELECT {operation}, content, payload FROM {schema}_operations FORCE INDEX (PRIMARY) WHERE {ids} {lock}
