"""NumPy's containers: `.npy` streams, and the zip of them."""
