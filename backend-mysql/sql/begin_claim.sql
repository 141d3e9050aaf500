CALL {schema}_begin_claim({level}, {seconds}, {id}, {space}, {scope}, {key}, {fingerprint}, {token}, {lease},
                          {retention}, {message_type}, {occurred_at})
