"""The language of pipeline files: YAML in, jobs and their steps out."""
