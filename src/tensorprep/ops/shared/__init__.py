"""Algorithms that several ops use."""
