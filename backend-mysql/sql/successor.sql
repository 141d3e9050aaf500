SELECT MIN(row_id) AS neighbour FROM {schema}_messages FORCE INDEX (ordering) WHERE ordering_hash = {hash} AND row_id > {row}
