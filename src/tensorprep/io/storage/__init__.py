"""Files and folders on disk: opening inputs, and publishing outputs whole or not at all."""
