"""Files of lines: Matrix Market, FROSTT, and lists of ids, names or edges."""
