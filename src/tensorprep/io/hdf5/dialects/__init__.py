"""One module a dialect of HDF5, each defining `DIALECT`."""
