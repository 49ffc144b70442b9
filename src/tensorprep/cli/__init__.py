"""The command line: Click commands derived from the ops, and the one place where errors become messages."""

import gc
import os
import signal


def main() -> None:
    # Start-up is much of a short command. BLAS runs on our threads and its own are slow to start,
    # and imports make many objects and no garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator would keep a second heap beside NumPy's, which takes about 80 MiB more.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # until there is something to clean up
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    from tensorprep.cli.process import run_process

    run_process()
