"""The command line, made to stop half way through its input until its standard input is closed.

Arrays stream from input to output, so by then a part of the output is written.
"""

import select
import sys

from tensorprep.cli.process import run_process
from tensorprep.io.npz.npy import NpyArray

real_read = NpyArray.read


def stalling_read(self, wanted):
    def stalling_spans():
        for start, stop in wanted:
            if start <= self.shape[0] // 2 < stop:
                print("stalled", flush=True)
                # One blocking read would miss a signal that comes just before it.
                while not select.select([sys.stdin], [], [], 0.05)[0]:
                    pass
            yield start, stop

    return real_read(self, stalling_spans())


if __name__ == "__main__":
    NpyArray.read = stalling_read
    run_process()
