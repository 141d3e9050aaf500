EXEC [{schema}].survey @now, @queue, @oldest, @after, @limit;
