"""Chains of steps: checked first, then run. A single command is a chain of three."""
