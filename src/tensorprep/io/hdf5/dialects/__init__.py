"""The kinds of HDF5 file. `conventions.py` lists them."""
