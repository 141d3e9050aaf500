EXEC [{schema}].survey @now, @queue, @from, @limit;
