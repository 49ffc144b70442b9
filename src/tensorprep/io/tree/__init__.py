"""What formats share that store a tree of arrays, groups and attributes, whatever library reads them.

A reader first gives the tree as it is stored, as a `Bundle`:

- `arrays` has each dense array by its path, and `opaque` each link (as a `SoftLink`) and unreadable member;
- `attrs` has an entry for every array and group, even if it is empty, with the root under the empty path;
- `conventions.details["groups"]` has, by path, the handle with which the format's writer copies a group.

The modules here, and `io.anndata`, turn that into the arrays that it stands for, and back.
"""
