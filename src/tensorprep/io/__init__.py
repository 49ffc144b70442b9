"""Files: lazy readers and atomic writers, one container or dialect a module."""
