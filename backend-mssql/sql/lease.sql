EXEC [{schema}].lease_messages @now, @queue, @limit, @max_bytes, @lease, @token, @shares, @spends, @version;
