"""How `plot` draws: in the terminal, or as a PNG."""
