"""One module a file format, each defining `FORMAT`. Heavy libraries are imported only when it is used."""
