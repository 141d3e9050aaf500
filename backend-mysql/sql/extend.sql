UPDATE {schema}_messages FORCE INDEX (PRIMARY) SET visible_at = {now} + {lease} WHERE {rows}
