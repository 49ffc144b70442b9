"""The Python API: arrays in memory go through the same pipelines as files do."""
