"""Prepare dense tensors and sparse matrices from the command line, on CPU or GPU."""

__version__ = "0.1.0"
