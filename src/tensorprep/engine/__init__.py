"""Lazy arrays and the executors that compute them, block by block, under the memory budget."""
