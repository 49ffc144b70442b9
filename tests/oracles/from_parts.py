from npz_files import layouts_for

from oracles.base import Case, commas, oracle


@oracle("from-parts")
def from_parts(draw):
    values = draw.values(draw.shape())
    layout, parts = draw.stored(values, layouts_for(values.ndim)[1:])
    arguments = (
        f"--layout {layout.replace('_', '-')} --shape {commas(values.shape)} --data data.npz --indices indices.npz"
    )
    if layout == "coo":
        entries, parts["indices"] = draw.one_of(("columns", parts["coords"]), ("rows", parts["coords"].T))
        arguments += f" --entries {entries}"
    if layout == "row_sparse":
        order = draw.rng.permutation(len(parts["data"]))
        parts |= {"data": parts["data"][order], "indices": parts["indices"][order]}
    parts["indices"] = parts["indices"].astype(draw.one_of("int64", "uint64", "uint8", "float32"))
    arguments += " --indptr indptr.npz" * ("indptr" in parts)
    return Case(
        arguments, {name: {"x": part} for name, part in parts.items()}, {"out": {"x": values}}, layouts={"x": layout}
    )
