"""`check`."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tensorprep.engine.inspection.findings import FINITE, ValueRule, find_unsorted_entry, find_violations, range_rule
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import drain
from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    DType,
    field_names,
    format_dtype,
    is_inexact,
    is_masked,
    is_real,
    kind_of,
    value_dtype,
)
from tensorprep.model.errors import CheckError, DataError, FileError, UsageError
from tensorprep.model.source import Field, Source
from tensorprep.model.spec import PartialShape, may_match
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.kinds import ANY_DTYPE, FLAG, KEY, Kind, choice, integer, list_of, read_number, to_list
from tensorprep.ops.base.op import BundleOp, param

_FAMILIES = {"integer": "iu", "floating": "f", "number": "biufc", "str": "SU"}


def _read_size(value: object) -> int | None:
    return None if value in ("*", "?", "_", "-1", -1, None) else integer(0).read(value)


def _read_range(given: object) -> tuple[float, float]:
    if isinstance(given, str):
        ends = [end.strip() or None for end in given.strip("[] ").replace(":", ",").split(",")]
    else:
        ends = to_list(given)
    if len(ends) != 2 or ends == [None, None]:
        raise UsageError(f"{given!r} is not a range.", hint="Write it as 0,1, or leave one end out, as in '0,'.")
    low = read_number("-inf" if ends[0] is None else ends[0])
    high = read_number("inf" if ends[1] is None else ends[1])
    if not low <= high:
        raise UsageError(f"no value lies in the range {given!r}.")
    return low, high


SHAPE = list_of(_read_size, "N,*,...", "Sequence[int] | int")
RANGE = Kind("LOW,HIGH", _read_range, "Sequence[float]", convert=_read_range)
TYPE = ANY_DTYPE._replace(parse=lambda text: text if text in _FAMILIES else ANY_DTYPE.parse(text))
LAYOUT = choice("dense", "sparse", "coo", "csr", "csc", "row-sparse", "list")


class Check(BundleOp):
    """Verify arrays, and exit with 1 if anything is wrong.

    Every array is read in full, which tests its checksum and its sparse structure. Without --key, the options
    --shape, --dtype, --layout and --range are for the only or main array, and the others for all arrays.

    A missing number fails --finite and --range, as NaN does. For lists, those and --dtype test the elements.
    """

    name = "check"
    group = "Inspecting"
    example = "graph.npz --key features --shape '*,8' --finite"
    needs_output = False

    key: tuple[str, ...] = param(KEY, "The array that the options are for. Repeatable; globs work.", (), repeated=True)
    shape: PartialShape | None = param(SHAPE, "The shape. * or -1 stands for any size.", None)
    dtype: DType | str | None = param(TYPE, f"The dtype, or one of {', '.join(_FAMILIES)}.", None)
    layout: str | None = param(LAYOUT, "The layout.", None)
    finite: bool = param(FLAG, "No number is missing, NaN or infinite.", False)
    range: tuple[float, float] | None = param(RANGE, "Every value lies in this range, ends included.", None)
    skip_zeros: bool = param(FLAG, "Zeros need not lie in --range.", False)
    sorted: bool = param(FLAG, "Sparse indices ascend, without duplicates.", False)
    same_rows: bool = param(FLAG, "The arrays have equal numbers of rows.", False)

    def validate(self) -> None:
        if self.skip_zeros and self.range is None:
            raise UsageError("--skip-zeros goes with --range.")

    def plan(self, bundle: Bundle) -> Bundle:
        self._select_keys(bundle)
        return bundle

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return bundle.arrays

    def verify(self, bundle: Bundle) -> None:
        findings = list(_check_unreadable_members(bundle))
        unread = [key for key, member in bundle.opaque.items() if member.holds_values and not member.damaged]
        if self.finite and not self.key:
            findings += [f"'{key}': is {bundle.opaque[key].reason}, which --finite cannot test" for key in unread]
        elif unread:
            note(f"values not checked, because they cannot be read as arrays: {format_list(unread, 6)}.")
        described, covered = map(dict.fromkeys, self._select_keys(bundle))
        for key, source in bundle.arrays.items():
            found = [*self._check_spec(source)] if key in described else []
            try:
                found.extend(self._check_values(source, key in described, key in covered))
            except (FileError, DataError) as error:
                found.append(error.detail.removeprefix(f"{bundle.origin}:{key}: "))
            findings += [f"'{key}': {finding}" for finding in found]
        if self.same_rows:
            findings += _check_row_counts(bundle, list(covered))
        if findings:
            raise CheckError("\n".join(f"{bundle.origin}: {each}" if bundle.origin else each for each in findings))

    def _select_keys(self, bundle: Bundle) -> tuple[list[str], list[str]]:
        """Return the keys that --shape, --dtype, --layout and --range are for, and those for the other options."""
        damaged = {key for key, member in bundle.opaque.items() if member.damaged}
        if self.key:
            keys = bundle.matching(each for each in self.key if not damaged.issuperset(bundle.members_matching([each])))
            return keys, keys
        describes_one = any(option is not None for option in (self.shape, self.dtype, self.layout, self.range))
        if describes_one and (bundle.main in bundle.arrays or not damaged):
            return [bundle.default_key()], list(bundle.arrays)
        return [], list(bundle.arrays)

    def _check_spec(self, source: Source) -> Iterator[str]:
        spec, layout = source.spec, source.spec.layout.replace("_", "-")
        if self.shape is not None and not may_match(spec.shape, self.shape):
            yield f"the shape is {format_shape(spec.shape)}, not {format_shape(self.shape).replace('?', '*')}."
        dtype, widened = value_dtype(spec.dtype), value_dtype(widen(source).spec.dtype)
        fits = kind_of(widened) in _FAMILIES[self.dtype] if isinstance(self.dtype, str) else dtype == self.dtype
        if self.dtype is not None and not fits:
            wanted = self.dtype if isinstance(self.dtype, str) else format_dtype(self.dtype)
            yield f"the dtype is {format_dtype(spec.dtype)}, not {wanted}."
        if self.layout not in (None, layout, "sparse" if spec.sparse else layout):
            yield f"the layout is {layout}, not {self.layout}."
        if self.range and not is_real(widened):
            yield f"values of dtype {format_dtype(spec.dtype)} lie in no range."

    def _check_values(self, source: Source, described: bool, covered: bool) -> Iterator[str]:
        if source.spec.layout == "list" and (self.finite or self.range):
            for finding in self._check_values(list_parts(source)["data"], described, covered):
                yield f"among its elements, {finding}"
            return
        source = widen(source) if self.finite or self.range else source
        spec = source.spec
        rules: list[ValueRule] = []
        if self.finite and covered and (is_inexact(spec.dtype) or is_masked(spec.dtype)):
            rules.append(FINITE)
        if self.range and described and is_real(value_dtype(spec.dtype)):
            rules.append(range_rule(*self.range, skip_zeros=self.skip_zeros))
        if self.finite and covered:
            for name in field_names(spec.dtype):
                for finding in self._check_values(Field(source, name), described=False, covered=True):
                    yield f"field '{name}': {finding}"
        read = False
        if self.sorted and covered and spec.sparse:
            if disorder := find_unsorted_entry(source):
                yield f"the indices are not sorted: {disorder}"
            read = not disorder
        if rules:
            yield from find_violations(source, rules)
        elif not read:
            drain(source)


def _check_unreadable_members(bundle: Bundle) -> Iterator[str]:
    for key, member in bundle.opaque.items():
        if member.damaged:
            yield f"'{key}' cannot be read: {member.reason}."
        elif verify := getattr(member.handle, "verify", None):  # even a pickle has a checksum
            try:
                verify()
            except FileError as error:
                yield f"'{key}': {error.detail}"


def _check_row_counts(bundle: Bundle, keys: list[str]) -> Iterator[str]:
    """Yield a finding for each axis label, or for the unlabelled arrays, whose arrays differ in their rows."""
    keys_by_label: dict[str | None, list[str]] = {}
    labelled = any(bundle.label(key) for key in keys if not bundle[key].index_of or bundle.default_dims)
    for key in keys:
        label = bundle.label(key)
        if bundle.arrays[key].shape and (label or not labelled):
            keys_by_label.setdefault(label, []).append(key)
    for members in keys_by_label.values():
        if len({bundle.arrays[key].shape[0] for key in members}) > 1:
            yield f"the numbers of rows differ: {bundle.describe(members)}."
