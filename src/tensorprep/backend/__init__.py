"""Computing on one block, with NumPy or CuPy. Tuned C++ versions replace single primitives."""
