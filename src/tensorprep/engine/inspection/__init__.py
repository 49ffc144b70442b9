"""Questions about an array's values, each answered in one pass on the host."""
