"""Finds ops by name, importing only the one that is asked for."""

from __future__ import annotations

from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.lazy import import_name
from tensorprep.ops.base.op import Op

_BUILT_IN = {
    "batch": "ops.batch:Batch",
    "bin": "ops.bin:Bin",
    "cast": "ops.values:Cast",
    "check": "ops.check:Check",
    "coalesce": "ops.layouts:Coalesce",
    "collect": "ops.collect:Collect",
    "column-stack": "ops.column_stack:ColumnStack",
    "compute": "ops.compute:Compute",
    "concat": "ops.concat:Concat",
    "convert": "ops.keys:Convert",
    "drop": "ops.keys:Drop",
    "explode": "ops.collect:Explode",
    "from-edges": "ops.from_edges:FromEdges",
    "from-parts": "ops.from_parts:FromParts",
    "from-table": "ops.from_table:FromTable",
    "impute": "ops.impute:Impute",
    "index-copy": "ops.scatter:IndexCopy",
    "join": "ops.join:Join",
    "k-core": "ops.k_core:KCore",
    "keep": "ops.keys:Keep",
    "make-unique": "ops.make_unique:MakeUnique",
    "map": "ops.values:Map",
    "matmul": "ops.matmul:Matmul",
    "negatives": "ops.negatives:Negatives",
    "neighbors": "ops.neighbors:Neighbors",
    "normalize": "ops.normalize:Normalize",
    "one-hot": "ops.one_hot:OneHot",
    "pack": "ops.pack:Pack",
    "pad": "ops.pad:Pad",
    "pca": "ops.pca:Pca",
    "reduce": "ops.reduce:Reduce",
    "remap-ids": "ops.remap_ids:RemapIds",
    "rename": "ops.keys:Rename",
    "resample": "ops.resample:Resample",
    "reshape": "ops.shapes:Reshape",
    "reshape-sparse": "ops.shapes:ReshapeSparse",
    "retain": "ops.scatter:Retain",
    "self-loops": "ops.graphs:SelfLoops",
    "shard": "ops.rows:Shard",
    "shuffle": "ops.rows:Shuffle",
    "slice": "ops.slice:Slice",
    "sort": "ops.sort:Sort",
    "split": "ops.split:Split",
    "subgraph": "ops.graphs:Subgraph",
    "symmetrize": "ops.graphs:Symmetrize",
    "take": "ops.rows:Take",
    "to-coo": "ops.layouts:ToCoo",
    "to-csc": "ops.layouts:ToCsc",
    "to-csr": "ops.layouts:ToCsr",
    "to-dense": "ops.layouts:ToDense",
    "to-edges": "ops.to_edges:ToEdges",
    "to-row-sparse": "ops.layouts:ToRowSparse",
    "transpose": "ops.shapes:Transpose",
    "variable-genes": "ops.variable_genes:VariableGenes",
}
_ENTRY_POINTS = "tensorprep.ops"


def builtin_names() -> list[str]:
    return list(_BUILT_IN)


def op_names() -> list[str]:
    from importlib.metadata import entry_points

    return sorted({*builtin_names(), *entry_points(group=_ENTRY_POINTS).names})


def find_op(name: str) -> type[Op]:
    if name in _BUILT_IN:
        return import_name(_BUILT_IN[name])
    # Scanning the installed packages is slow, so it waits until a name is not one of ours.
    from importlib.metadata import entry_points

    for entry in entry_points(group=_ENTRY_POINTS, name=name):
        op = entry.load()
        if not (isinstance(op, type) and issubclass(op, Op)):
            raise UsageError(f"the entry point {entry.value} for '{name}' is not an op class.")
        return op
    raise UsageError(f"there is no op '{name}'.", hint=suggest(name, op_names()))
