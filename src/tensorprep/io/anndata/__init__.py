"""AnnData's rules, on any tree of arrays: reading every version, and writing the current one."""
