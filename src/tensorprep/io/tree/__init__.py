"""Code shared by the formats that store a tree of arrays, groups and attributes: HDF5 and Zarr.

A reader first gives the tree as it is stored, as a `Bundle`:

- each dense array is a variable with its attributes, and each link or unreadable member is an opaque one;
- `groups` has every group, even without attributes, with the root under the empty path;
- `encoding` is a `TreeEncoding`.

The modules here, and `io.anndata`, turn that into the arrays that it stands for, and back.
"""
