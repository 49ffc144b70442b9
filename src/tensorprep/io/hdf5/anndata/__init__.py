"""AnnData files: reading every version, and writing the current one."""
