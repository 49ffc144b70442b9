"""`make-unique`."""

from __future__ import annotations

from collections import Counter

from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, is_str_or_bytes
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.text import MISSING, memory_of, text_array, to_text
from tensorprep.model.variable import Effect
from tensorprep.model.wording import format_count
from tensorprep.ops.base.array_op import ArrayOp
from tensorprep.ops.base.kinds import STRING
from tensorprep.ops.base.op import param

_TENX_SYMBOLS = ("/features/name", "/gene_names")


class MakeUnique(ArrayOp):
    """Number the repeats of a name, as scanpy's var_names_make_unique does.

    The first TP53 stays, and the next become TP53-1 and TP53-2, skipping any that exist. Without --key, it works on
    the gene symbols of 10x data, or the names of the genes. Missing names stay missing.
    """

    name = "make-unique"
    group = "Values"
    example = "cells.h5ad -o out/cells.h5ad"
    uses_device = False

    join: str = param(STRING, "What goes between a name and its number.", "-")

    def select_keys(self, bundle: Bundle) -> list[str]:
        symbols = [key for key in bundle.arrays if key.endswith(_TENX_SYMBOLS)]
        genes = symbols or [key for label, key in bundle.indexes.items() if label == "genes" and key in bundle.arrays]
        return genes if genes and not self.key else super().select_keys(bundle)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        if spec.rank != 1 or not is_str_or_bytes(spec.dtype):
            raise UsageError(f"this needs a list of names, not {spec}.", hint="Pick one with --key.")
        return spec.replace(dtype=TEXT, nullable=spec.nullable)

    def run(self, source: Source) -> Source:
        values = to_text(load_values(source, "the names"))
        budget().require(4 * memory_of(values), "the set of names")
        names = values.tolist()
        taken, seen = set(names), set()
        last_number: Counter[str] = Counter()
        for place, name in enumerate(names):
            if name in seen and name is not MISSING:
                while names[place] in taken:
                    last_number[name] += 1
                    names[place] = f"{name}{self.join}{last_number[name]}"
                taken.add(names[place])
            seen.add(name)
        if last_number:
            example = next(iter(last_number))
            note(f"numbered the repeats of {format_count(len(last_number), 'name')}, such as {example}.")
        return from_array(text_array(names)).with_spec(nullable=source.spec.nullable)
