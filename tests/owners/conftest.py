"""Each format's own library writes the inputs here, and reads the outputs."""

import os

os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # loompy and scanpy would compile functions that no test calls
