"""The fields by which outputs name the parts that ops make, as in `{split}-{i:04d}.npz`."""

FOLD = "fold"
COUNTERS = ("i", "shard", "batch", "epoch", FOLD)
"""Those that number parts from 0."""
SPLIT, GROUP = "split", "group"
"""Those that name them: as train and test sets, and by a value in the data."""
ANY_GROUP = "*"
"""What a plan calls the groups, whose names it does not know yet."""
FIELDS = (*COUNTERS, SPLIT, GROUP)
USUAL_SPLITS = {2: ("train", "test"), 3: ("train", "val", "test")}
"""The default names for so many parts."""
