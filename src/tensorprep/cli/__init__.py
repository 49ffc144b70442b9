"""The command line: Click commands derived from the ops, and the one place where errors become messages."""

import gc
import os


def main() -> None:
    # Start-up is much of a short command. BLAS runs on our threads and its own are slow to start,
    # and imports make many objects and no garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator would keep a second heap beside NumPy's, which takes about 80 MiB more.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.disable()
    from tensorprep.cli.process import run_process

    run_process()
