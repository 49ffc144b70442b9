"""`remap-ids`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.backend.arrays import DeviceCache, array_module, to_host
from tensorprep.backend.casting import to_index_array
from tensorprep.backend.coordinates import first_true
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Mapped, from_array, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.model.attributes import MEANING, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_float, is_integer_or_float, is_signed, is_unsigned, kind_of
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.text import to_text
from tensorprep.ops.base.array_op import Keyed, require_free
from tensorprep.ops.base.kinds import FLAG, NAME, NAMES
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.operands import require_vector

_INT64 = np.dtype(np.int64)


class RemapIds(Keyed, BundleOp):
    """Number raw ids or names from 0, in sorted order, and store the map.

    The map holds the raw id of each new number. Each array gets a map of its own, unless --shared.
    """

    name = "remap-ids"
    group = "Construction"
    example = "events.npz --key user --key item -o out/events.npz"

    map: str | None = param(NAME, "The name of the map. [default: KEY_ids]", None)
    shared: bool = param(FLAG, "Number all the chosen arrays with one map.", False)
    using: Source | None = param(NAMES, "An existing map to apply. No new one is stored.", None)

    def plan(self, bundle: Bundle) -> Bundle:
        results: dict[str, Source] = {}
        maps: dict[str, Source] = {}
        for name, keys in self._groups(bundle).items():
            specs = [read_unpacked(bundle, key).spec for key in keys]
            if any(spec.sparse or kind_of(spec.dtype) not in "iufSU" for spec in specs):
                raise UsageError(f"ids are dense whole numbers or text, not {bundle.describe(keys)}.")
            if self.using:
                require_vector(self.using.spec, "--using")
            else:
                require_free(bundle, name)
                if name == self.as_:
                    raise UsageError(
                        f"the result and its map would both be called '{name}'.", hint="Choose another --map."
                    )
                maps[name] = Planned(Spec("dense", (None,), _common_dtype(specs)))
            results |= {key: Planned(spec.replace(dtype=_INT64)) for key, spec in zip(keys, specs, strict=True)}
        return self._stored(bundle, results, maps)

    def run(self, bundle: Bundle) -> Bundle:
        results: dict[str, Source] = {}
        maps: dict[str, Source] = {}
        for name, keys in self._groups(bundle).items():
            sources = [cache_unless_rereadable(on_device(read_unpacked(bundle, key))) for key in keys]
            known = load_values(self.using, "--using") if self.using else _distinct(sources)
            maps |= {} if self.using else {name: from_array(known)}
            results |= {key: _numbered(source, known) for key, source in zip(keys, sources, strict=True)}
        return self._stored(bundle, results, maps)

    def _stored(self, bundle: Bundle, results: dict[str, Source], maps: dict[str, Source]) -> Bundle:
        """Each map runs over an axis of its own, which has the map's name, and the ids refer to that."""
        id_axes: dict[str, str] = {}
        for name, keys in self._groups(bundle).items():
            label = self._label_of_given_map(bundle) if self.using else name
            id_axes |= dict.fromkeys(keys, label) if label else {}
        changed = bundle.with_results(results, same_rows=True)
        attrs = {key: without_keys(bundle.attrs[key], MEANING) for key in results if key in bundle.attrs}
        changed = changed.replace(attrs={**changed.attrs, **attrs}, id_axes={**changed.id_axes, **id_axes})
        stored = self.store_results(bundle, changed, results).with_arrays(maps)
        return stored.replace(
            axes={**stored.axes, **{name: (name,) for name in maps}},
            names={**stored.names, **{name: name for name in maps}},
        )

    def _label_of_given_map(self, bundle: Bundle) -> str | None:
        origin = self.origins.get(self.using) if self.using else None
        return bundle.label(origin.key) if origin and origin.bundle is bundle else None

    def _groups(self, bundle: Bundle) -> dict[str, list[str]]:
        """The keys that each map numbers, by the map's name."""
        keys = self.select_keys(bundle)
        if self.shared or self.using or len(keys) == 1:
            return {self.map or f"{keys[0]}_ids": keys}
        if self.map:
            raise UsageError(
                "--map names one map, and each array gets its own.", hint="Add --shared, or leave --map out."
            )
        return {f"{key}_ids": [key] for key in keys}


def _common_dtype(specs: Sequence[Spec]) -> np.dtype[np.generic]:
    dtypes = [spec.dtype for spec in specs]
    common = np.result_type(*dtypes)
    if any(kind_of(dtype) != kind_of(common) and not (is_unsigned(dtype) and is_signed(common)) for dtype in dtypes):
        raise UsageError(
            f"ids of types {' and '.join(map(str, dtypes))} cannot share a map.", hint="Cast them to one type."
        )
    return common


def _distinct(sources: Sequence[Source]) -> Array:
    """Blocks are merged in only when they outnumber what is merged, which keeps the work near linear."""
    dtype = _common_dtype([source.spec for source in sources])
    pieces = [np.zeros(0, dtype)]
    for block in (block for source in sources for block in flatten(source).blocks()):
        pieces.append(to_host(_sorted_distinct(block.data.ravel())))
        if sum(map(len, pieces)) > 2 * len(pieces[0]):
            budget().require(3 * sum(piece.nbytes for piece in pieces), "the map of ids")
            pieces = [_sorted_distinct(np.concatenate(pieces))]
    known = _sorted_distinct(np.concatenate(pieces))
    if is_float(dtype) and np.isnan(known).any():
        raise DataError("NaN is not an id.", hint="Replace it first, with map replace-nan.")
    return known


def _sorted_distinct(values: Array) -> Array:
    ordered = array_module(values).sort(values)
    return ordered[group_starts([ordered])]


def _numbered(source: Source, known: Array) -> Source:
    """Text and numbers are compared as text, as are integers that no one type holds."""
    if {kind_of(known.dtype), kind_of(source.spec.dtype)} in ({"f", "i"}, {"f", "u"}):
        known = to_index_array(known, "--using") if is_float(known.dtype) else known
        source = cast(source, _INT64, remedy="Ids are whole numbers.") if is_float(source.spec.dtype) else source
    kinds = {kind_of(known.dtype), kind_of(source.spec.dtype)}
    textual = len(kinds) > 1 and not is_signed(np.result_type(known.dtype, source.spec.dtype))
    known = to_text(known) if textual else known
    order = np.argsort(known, kind="stable")
    ordered = known[order]
    if not group_starts([ordered]).all():
        raise DataError(f"--using holds '{ordered[~group_starts([ordered])][0]}' more than once.")

    # CuPy would compare signed with unsigned as C does.
    common = np.result_type(known.dtype, source.spec.dtype)
    sorted_ids, numbers = DeviceCache(ordered if textual else ordered.astype(common)), DeviceCache(order)

    def number(block: Dense, _: Positions) -> Dense:
        ids = to_text(to_host(block.data)) if textual else block.data
        ids = ids.astype(common, copy=False) if is_integer_or_float(common) and not textual else ids
        xp, table = array_module(ids), sorted_ids.on_device_of(ids)
        places = xp.minimum(xp.searchsorted(table, ids.ravel()), len(table) - 1)
        missing = first_true(table[places] != ids.ravel()) if len(table) else 0 if ids.size else None
        if missing is not None:
            raise DataError(f"the id '{to_host(ids).flat[missing]}' is not in the map.")
        return Dense(numbers.on_device_of(ids)[places].reshape(ids.shape))

    return Mapped(source, source.spec.replace(dtype=_INT64), number, elementwise=True)
