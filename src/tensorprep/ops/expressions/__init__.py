"""The expression language of `compute` and `--where`: its syntax, functions, types and evaluation."""
