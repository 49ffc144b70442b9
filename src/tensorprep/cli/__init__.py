"""The command line: Click commands derived from the ops, and the one place where errors become messages."""

import gc
import os


def main() -> None:
    # Start-up is much of a short command. Nothing here uses BLAS, whose threads are slow to start,
    # and imports make many objects and no garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    from tensorprep.cli.process import run_process

    run_process()
