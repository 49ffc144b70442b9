"""The executors: one for each access pattern, streaming blocks under the memory budget."""
