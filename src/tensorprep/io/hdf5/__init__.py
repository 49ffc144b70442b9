"""HDF5: datasets and groups as they are stored, and the dialects that give them meaning."""
