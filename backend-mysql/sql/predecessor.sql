-- With constants, MIN and MAX are one seek. A correlated subquery would walk the whole key.
SELECT MAX(row_id) AS neighbour FROM {schema}_messages FORCE INDEX (ordering) WHERE ordering_hash = {hash} AND row_id < {row}
