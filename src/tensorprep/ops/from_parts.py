"""`from-parts`."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.scatter import sort_updates
from tensorprep.engine.executors.select import row_sparse_from_rows
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import from_array, on_device
from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.engine.sources.validation import require_canonical
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import MAX_RANK, Layout, PartialShape, Shape, Spec
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_shape
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State
from tensorprep.ops.base.kinds import ARRAY, DTYPE, FLAG, NAME, SIZES, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.layouts import Merging
from tensorprep.ops.shared.coordinates import FromCoordinates, coordinate_streams, infer_size, labels_that_fit, ones
from tensorprep.ops.shared.operands import Inline, read_index

_LAYOUTS: dict[str, Layout] = {"csr": "csr", "csc": "csc", "coo": "coo", "row-sparse": "row_sparse"}
_SUBJECT = "the parts"


class FromParts(FittedOp, FromCoordinates, Merging, BundleOp):
    """Build a sparse array from its values and indices, validating all of them.

    The parts may come from different files. Unsorted parts are sorted and duplicates are merged, unless --strict.
    An axis of ids is as long as their map, and the parts of a split get one shape.
    """

    name = "from-parts"
    group = "Construction"
    example = "--layout row-sparse --data updates.npz:rows --indices updates.npz:index --shape 30,8 -o out/rows.npz"
    takes_input = False

    layout: str = param(choice(*_LAYOUTS), "The layout that the parts describe.", main=True)
    data: Source | None = param(ARRAY, "The stored values. [default: float32 ones]", None)
    indices: tuple[Source, ...] = param(
        ARRAY, "The indices. For COO: a matrix, or repeat it for each axis.", repeated=True
    )
    indptr: Source | None = param(ARRAY, "Where each row of CSR, or column of CSC, starts.", None)
    shape: tuple[int | Source, ...] | None = param(
        SIZES,
        "The shape. A size of -1 is just large enough, and an array such as :user_ids gives its length. "
        "[default: all -1]",
        None,
    )
    dtype: DType | None = param(DTYPE, "Cast the values to this type.", None)
    lossy: bool = param(FLAG, "Allow --dtype to change values.", False)
    strict: bool = param(FLAG, "Refuse unsorted or duplicate indices.", False)
    as_: str = param(NAME, "The name of the result.", UNNAMED)

    def validate(self) -> None:
        if (self.indptr is None) == (self.layout in ("csr", "csc")):
            raise UsageError("--indptr is needed for csr and csc, and only for them.")
        if len(self.indices) != 1 and (self.layout != "coo" or not self.indices):
            raise UsageError(f"{self.layout} takes --indices once.")
        for size in self.shape or ():
            if isinstance(size, Source) and (isinstance(size, Inline) or not size.spec.rank):
                raise UsageError("a size in --shape is a whole number, or the address of an array of that length.")

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return not self.strict and self.layout != "row-sparse"

    def plan(self, bundle: Bundle) -> Bundle:
        require_free(bundle, self.as_)
        indices = self._index_specs()
        data = self.data.spec if self.data else Spec("dense", indices[0].shape[:1], np.dtype(np.float32))
        if self.shape is None and data.shape[:1] == (0,):
            raise UsageError("with no entries, the shape cannot be inferred.", hint="Add --shape.")
        shape = self._partial_shape(data, len(indices))
        if self.indptr:
            validation.check_compressed_parts(shape, self._major, data, indices[0], self.indptr.spec)
        elif self.layout == "coo":
            validation.check_coo_parts(shape, data, indices)
        else:
            validation.check_row_sparse_parts(shape, data, indices[0])
        spec = Spec(_LAYOUTS[self.layout], shape, data.dtype if self.dtype is None else self.dtype)
        self.merger(spec)
        return self._stored(bundle, Planned(spec))

    def run(self, bundle: Bundle) -> Bundle:
        data, coords = self._read_parts()
        data = data if self.dtype is None else cast(data, self.dtype, lossy=self.lossy)
        return self._stored(bundle, self._build(self._find_shape(bundle, data.spec, coords), data, coords))

    def learns(self, bundle: Bundle) -> Learns | None:
        reads_input = any(origin.bundle is bundle for origin in self.origins.values())
        is_inferred = self.shape is None or -1 in self.shape
        return Learns.SHAPE if is_inferred and (reads_input or self.fit or self.save_fit) else None

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        data, coords = self._read_parts()
        return {"sizes": from_array(np.array(self._find_shape(train, data.spec, coords)))}

    def move_axis(self, bundle: Bundle, axis: AxisPlace) -> AxisPlace:
        is_entries = axis.number == 0 and any(origin.bundle is bundle for origin in self.origins.values())
        return axis._replace(of_entries=True) if is_entries else axis

    def _read_parts(self) -> tuple[Source, list[Source]]:
        """Return the values, and the coordinates on each axis that has any."""
        coords = coordinate_streams(self.indices[0], self._entry_axis()) if self._one_matrix else list(self.indices)
        return self.data or ones(coords[0].shape[0]), coords

    def _find_shape(self, bundle: Bundle, data: Spec, coords: list[Source]) -> Shape:
        given = self._partial_shape(data, len(coords))
        if self.state is not None:
            learnt = self.load_learnt("sizes").tolist()
            if len(learnt) != len(given):
                raise UsageError(f"--fit has the shape {format_shape(learnt)}, not one of {len(given)} axes.")
            return tuple(fitted if size is None else size for size, fitted in zip(given, learnt, strict=True))
        maps = [bundle.indexes.get(label or "") for label in self._id_labels(bundle, len(given))]
        sizes = [
            bundle.find(key).shape[0] if key and size is None else size for size, key in zip(given, maps, strict=True)
        ]
        shape = tuple(
            infer_size(coords[axis if self.layout == "coo" else 0], "--indices") if size is None else size
            for axis, size in enumerate(sizes)
        )
        if self.shape is None and None in sizes:
            note(f"the shape {format_shape(shape)} is inferred from the indices. Set it with --shape.")
        return shape

    def _id_labels(self, bundle: Bundle, rank: int) -> list[str | None]:
        """Return, for each axis, the label that its coordinates refer to if they are ids."""
        labels: list[str | None] = [None] * rank
        axes = [1 - self._major] if self.indptr else range(rank)
        for axis, ids in zip(axes, self.indices * rank if self._one_matrix else self.indices, strict=False):
            origin = self.origins.get(ids)
            if origin and origin.bundle is bundle:
                labels[axis] = bundle[origin.key].refers_to
        return labels

    def _result_labels(self, bundle: Bundle, shape: PartialShape) -> list[str | None]:
        """An axis runs over that of the array which gives its size, or else the one that its ids refer to."""
        referred = self._id_labels(bundle, len(shape))
        labels = list(labels_that_fit(bundle, referred, shape))
        for axis, size in enumerate(self.shape or ()):
            if not isinstance(size, Source) or not (label := self.operand_label(size)):
                continue
            if self.origins[size].bundle is not bundle and label in bundle.sizes:
                continue  # another file's axis of the same name
            if referred[axis] not in (None, label) and any(
                each.refers_to == label for each in bundle.variables.values()
            ):
                raise UsageError(
                    f"the indices on axis {axis} refer to {referred[axis]}, but --shape has {label} there.",
                    hint="List the sizes in the order of --indices.",
                )
            labels[axis] = labels[axis] or label
        return labels

    def _stored(self, bundle: Bundle, result: Source) -> Bundle:
        dims = tuple(self._result_labels(bundle, result.spec.shape))
        variable = Variable(result, dims if any(dims) else (), computed=True)
        return bundle.with_variables({self.as_: variable}).with_default_dims([self.as_])

    def _build(self, shape: Shape, data: Source, coords: list[Source]) -> Source:
        merger = self.merger(data.spec)
        if self.indptr:
            stored = on_device(StoredCompressed(_SUBJECT, shape, data, coords[0], self.indptr, self._major))
        elif self.layout == "coo":
            stored = on_device(StoredCoo(_SUBJECT, shape, data, coords))
        elif self.strict:
            return StoredRowSparse(_SUBJECT, shape, data, coords[0])
        else:
            ids, rows = sort_updates(read_index(coords[0], shape[0], "--indices"), on_device(data), 0, merger.policy)
            if len(ids) < data.shape[0]:
                note(f"merged {format_count(data.shape[0] - len(ids), 'duplicate row')} by {merger.policy}.")
            return row_sparse_from_rows(shape, ids, rows)
        return require_canonical(stored) if self.strict else to_canonical(stored, merger)

    @property
    def _major(self) -> int:
        return int(self.layout == "csc")

    @property
    def _one_matrix(self) -> bool:
        return self.layout == "coo" and len(self.indices) == 1 and self.indices[0].spec.rank != 1

    def _entry_axis(self) -> int:
        ranks = (len(self.shape),) if self.shape else tuple(range(1, MAX_RANK + 1))
        return self.entry_axis(self.indices[0].spec, ranks, self.data.spec.cells if self.data else None)

    def _index_specs(self) -> list[Spec]:
        if not self._one_matrix:
            return [indices.spec for indices in self.indices]
        spec, axis = self.indices[0].spec, self._entry_axis()
        return [spec.replace(shape=(spec.shape[axis],))] * (spec.shape[1 - axis] or 0)

    def _partial_shape(self, data: Spec, index_count: int) -> PartialShape:
        """None stands for each size that the largest index decides."""
        inferred: PartialShape = (None,) * index_count if self.layout == "coo" else (None, *data.shape[1:])
        if self.indptr:
            pointers = self.indptr.spec.cells
            lines = None if pointers is None else pointers - 1
            inferred = (None, lines) if self._major else (lines, None)
        sizes = tuple(size.spec.shape[0] if isinstance(size, Source) else size for size in self.shape or ())
        if len(sizes) != len(inferred):
            return sizes or inferred
        return tuple(guess if size == -1 else size for size, guess in zip(sizes, inferred, strict=True))
