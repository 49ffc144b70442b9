"""What is known of an array before its values are read."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from tensorprep.model.dtypes import DType, format_dtype, index_dtype, is_masked, is_narrow_float, is_numeric, item_bytes
from tensorprep.model.errors import UsageError
from tensorprep.model.wording import format_shape

Layout: TypeAlias = Literal["dense", "coo", "csr", "csc", "row_sparse", "list"]
Shape: TypeAlias = tuple[int, ...]
PartialShape: TypeAlias = tuple[int | None, ...]

MAX_RANK = 32


@dataclass(frozen=True, eq=False, repr=False)
class Categories:
    """The values that a categorical column may take, used or not. The column itself holds values, not codes."""

    values: np.ndarray[Any, Any]
    ordered: bool = False


@dataclass(frozen=True)
class Spec:
    """The layout, shape and dtype of an array, with what else is known of it."""

    layout: Layout
    shape: PartialShape
    """A size is None while planning if it depends on values, as after a mask."""
    dtype: DType
    """For lists, which have one axis, that of the elements. So are `categories` and `nullable`."""
    nnz: int | None = None
    """Stored values of a sparse array, or elements of all the lists, where known without reading them."""
    canonical: bool = False
    """Whether a sparse array's entries are known to be sorted and without duplicates."""
    categories: Categories | None = None
    nullable: bool = False
    """Whether it may have gaps: see `model/missing.py`. Among floats that are not nullable, NaN is a plain value."""

    def __post_init__(self) -> None:
        if is_masked(self.dtype):
            object.__setattr__(self, "nullable", True)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> Shape:
        """The shape, once planning is over."""
        assert None not in self.shape, "every size is known by the time data is read"
        return cast(Shape, self.shape)

    @property
    def dense(self) -> bool:
        return self.layout == "dense"

    @property
    def ragged(self) -> bool:
        """Whether each row is a list. Such an array is neither dense nor sparse."""
        return self.layout == "list"

    @property
    def sparse(self) -> bool:
        return not self.dense and not self.ragged

    @property
    def numeric(self) -> bool:
        return is_numeric(self.dtype) and not self.ragged

    @property
    def major(self) -> int | None:
        """The axis that blocks divide. COO and row-sparse blocks have the whole shape and divide the entries."""
        return {"dense": 0 if self.rank else None, "csr": 0, "csc": 1, "list": 0}.get(self.layout)

    @property
    def cells(self) -> int | None:
        return product(self.shape)

    @property
    def stored_count(self) -> int | None:
        """How many values are stored."""
        return self.cells if self.dense else self.nnz

    @property
    def itemsize(self) -> int:
        return item_bytes(self.dtype)

    @property
    def nbytes(self) -> int | None:
        """The uncompressed size, index arrays included."""
        if self.stored_count is None or None in self.shape:
            return None
        width = index_dtype(*(size or 0 for size in self.shape)).itemsize
        indices = {"coo": self.rank, "csr": 1, "csc": 1}.get(self.layout, 0) * self.stored_count
        pointers = self.shape[self.major] if not self.dense and self.major is not None else 0
        return self.stored_count * self.itemsize + (indices + (pointers or 0)) * width

    def replace(self, **changes: Any) -> Spec:
        """Return a copy with these fields changed. Giving a dtype means new values, which have no categories."""
        if "dtype" in changes:
            changes = {"categories": None, "nullable": False, **changes}
        return replace(self, **changes)

    def with_layout(self, layout: Layout, shape: PartialShape, nnz: int | None = None) -> Spec:
        """Return the spec of the same kind of values, arranged anew."""
        return self.replace(layout=layout, shape=shape, nnz=nnz, canonical=False)

    def of_elements(self) -> Spec:
        """Return the spec of the elements of lists as one vector, and any other spec as it is."""
        return self.with_layout("dense", (self.nnz,)) if self.ragged else self

    def with_size(self, axis: int, size: int | None) -> Spec:
        return self.replace(shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]), nnz=None)

    def axis(self, axis: int) -> int:
        """Return `axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise UsageError(f"there is no axis {axis} in an array of shape {format_shape(self.shape)}.")
        return axis % self.rank

    def refuse_lists(self, action: str = "computed on") -> None:
        """Raise a UsageError if the rows are lists, which cannot be `action`, such as "reshaped"."""
        if self.ragged:
            raise UsageError(
                f"the array holds lists of {format_dtype(self.dtype)}, which cannot be {action}.",
                hint="Make a matrix of them with pad or pack, or a vector with explode, or leave the array out.",
            )

    def require_numbers(self) -> None:
        self.refuse_lists()
        if is_narrow_float(self.dtype):
            raise UsageError(f"this cannot take {format_dtype(self.dtype)}.", hint="Cast it to float32 first.")
        if is_masked(self.dtype):
            raise UsageError("this cannot take missing values.", hint="Drop or fill them first.")
        if not self.numeric:
            raise UsageError(f"this needs numbers, but the array holds {format_dtype(self.dtype)}.")

    def __str__(self) -> str:
        return f"{self.layout} {format_shape(self.shape)} {format_dtype(self.dtype)}"


def product(shape: PartialShape) -> int | None:
    sizes = [size for size in shape if size is not None]
    return math.prod(sizes) if len(sizes) == len(shape) else None


def may_match(first: PartialShape, second: PartialShape) -> bool:
    """Return whether two shapes are equal as far as they are known."""
    return len(first) == len(second) and all(
        None in pair or pair[0] == pair[1] for pair in zip(first, second, strict=True)
    )
