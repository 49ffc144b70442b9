"""Files: lazy readers and atomic writers. `registry.py` lists the formats."""
