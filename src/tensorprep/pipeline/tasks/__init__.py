"""Many pipelines as one run: ordered by their files, skipped when up to date, and spread over workers."""
