"""Lazy arrays, and the streams of blocks that they yield."""
