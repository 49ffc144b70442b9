"""Runs a command in a process of its own, and measures the most memory that it held."""

import shlex
import subprocess
import sys

ALLOWANCE_MIB = 150
"""What the manual allows beyond --memory."""

# A child's peak starts at its parent's size, so a small process stands between the command and pytest.
_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


def peak_mib(line, folder="."):
    return python_peak_mib(["-m", "tensorprep", *shlex.split(line)], folder)


def python_peak_mib(arguments, folder="."):
    done = subprocess.run([sys.executable, "-c", _MEASURE, *arguments], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return int(done.stdout)
