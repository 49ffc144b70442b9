"""One executor for each access pattern. Each takes sources and returns a source that works within the budget."""
