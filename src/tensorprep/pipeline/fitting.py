"""Decides which rows a fitted op learns from, and refuses a split that earlier steps have leaked across."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tensorprep.model.bundle import AxisPlace, Bundle, Part
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.model.variable import Effect
from tensorprep.model.wording import format_list
from tensorprep.ops.base.fitted_op import ALL, EACH, FittedOp, Learns, is_state_file, require_signature, to_state_file
from tensorprep.ops.base.op import Op
from tensorprep.ops.base.output_fields import ANY_GROUP, FOLD, GROUP, SPLIT

BindOp = Callable[[Bundle], tuple[Op, Bundle]]
"""Gives the step's op with its operands found in a bundle, and the bundle as the op wants it."""


def fit_parts(op: FittedOp, bundle: Bundle, parts: Sequence[Part], bind: BindOp, *, planning: bool) -> list[Part]:
    """Return the states, labelled as their parts are: one for all, for each fold or for each part.

    There are none if no part needs another. `op` and `bundle` are those of the first part.
    """
    learns = op.learns(bundle)
    if learns is None:
        if op.save_fit or op.fit not in (None, EACH, ALL):
            raise UsageError("with these options nothing is learnt from the rows, so there is nothing to fit.")
        return []

    def learn(train: Bundle, target: Bundle) -> Bundle:
        if planning:
            return to_state_file(op, {})
        learner, train = bind(train)
        assert isinstance(learner, FittedOp)
        return to_state_file(op, learner.learn(train, target))

    if isinstance(op.fit, Bundle):
        if is_state_file(op.fit):
            require_signature(op, op.fit)
            return [Part(op.fit)]
        with error_context("--fit"):
            return [Part(learn(op.fit, bundle).replace(origin=op.fit.origin))]
    is_alone = len(parts) == 1 and op.fit in (None, ALL)
    is_part_local = op.fit is None and not learns_across_parts(op, bundle, parts[0])
    if is_alone or is_part_local or op.fit == EACH:
        saved = parts if op.save_fit else []
        return [Part(learn(part.bundle, bind(part.bundle)[1]), part.labels) for part in saved]
    states = []
    for fold, own in _group_by_fold(parts).items():
        training = _choose_training_parts(op.fit, learns, own)
        _require_poolable(training)
        target = bundle if own[0] is parts[0] else bind(own[0].bundle)[1]
        state = learn(training[0].bundle if planning else _pool(training), target)
        states.append(Part(state, {} if fold is None else {FOLD: fold}))
    return states


def match_states(states: Sequence[Part], parts: Sequence[Part]) -> list[Bundle]:
    """Return the state of each part, among those that `fit_parts` gave."""
    if len(states) in (0, len(parts)):
        return [state.bundle for state in states]
    by_fold = {state.labels.get(FOLD): state.bundle for state in states}
    if None in by_fold:
        return [by_fold[None]] * len(parts)
    return [by_fold[part.labels[FOLD]] for part in parts]


def _group_by_fold(parts: Sequence[Part]) -> dict[str | int | None, list[Part]]:
    folds: dict[str | int | None, list[Part]] = {}
    for part in parts:
        folds.setdefault(part.labels.get(FOLD), []).append(part)
    return folds


def learns_across_parts(op: FittedOp, bundle: Bundle, part: Part) -> bool:
    """Return whether the op learns names, a shape, or statistics along an axis on which the part was cut out."""
    if (learns := op.learns(bundle)) is not Learns.STATISTICS:
        return learns is not None
    mixed = [axis for axes in op.mixed_axes(bundle).values() for axis in axes]
    return any(axis.may_be(cut, bundle) for axis in mixed for cut in part.cuts)


def _choose_training_parts(name: str | None, learns: Learns, parts: Sequence[Part]) -> Sequence[Part]:
    first = parts[0].labels
    if name == ALL or (name is None and learns is Learns.SHAPE):
        return parts
    if name is not None:
        return [part for part in parts if {name, ANY_GROUP} & set(part.labels.values())]
    if GROUP in first and learns is Learns.STATISTICS:
        raise UsageError(
            "the statistics could be those of each group, or of all together.", hint="Add fit: each, or fit: all."
        )
    return [part for part in parts if part.labels.get(SPLIT) == first.get(SPLIT)]


def _require_poolable(parts: Sequence[Part]) -> None:
    cuts = parts[0].cuts
    if len(parts) > 1 and any(not cut.may_be(cuts[-1], parts[0].bundle) or cut.of_entries for cut in cuts):
        raise UsageError(
            "the parts to fit on cannot be put together again.",
            hint="Do this step before they are cut, or add fit: each.",
        )


def _pool(parts: Sequence[Part]) -> Bundle:
    """Return the parts as one bundle, without the arrays that they no longer have alike."""
    from tensorprep.engine.executors.concat import concat

    first, cut = parts[0].bundle, parts[0].cuts[-1]
    if len(parts) == 1:
        return first
    pooled = dict(first.variables)
    for key, variable in first.variables.items():
        if not isinstance(variable.data, Source) or all(part.bundle[key].data is variable.data for part in parts):
            continue
        if cut.label in first.sizes and any(variable.dims) and cut.label not in variable.dims:
            continue  # the same in all, though computed for each
        sources = [part.bundle[key].source for part in parts]
        axis = variable.dims.index(cut.label) if cut.label and cut.label in variable.dims else cut.number
        forms = {(each.spec.layout, each.spec.dtype, each.shape[:axis], each.shape[axis + 1 :]) for each in sources}
        if len(forms) > 1 or axis >= variable.spec.rank:
            del pooled[key]
            continue
        columns = {
            name: each.with_data(concat([part.bundle[key].columns[name].source for part in parts], 0), Effect.MOVES)
            for name, each in (variable.columns if axis == 0 else {}).items()
        }
        pooled[key] = variable.with_data(concat(sources, axis), Effect.MOVES).replace(columns=columns)
    return first.replace(items=pooled)


class _Mixing(NamedTuple):
    """A step after which each position of an axis holds something of the others."""

    step: str
    op: Op
    key: str
    axis: AxisPlace
    within: str | None
    """The key of the groups that it kept apart, as long as that array still holds them."""


class LeakGuard:
    """Remembers the axes along which steps have mixed rows, and refuses to split those into train and test sets."""

    def __init__(self) -> None:
        self._mixings: list[_Mixing] = []

    def add_step(self, step: str, op: Op, before: Bundle, made: Sequence[Part]) -> None:
        if made and SPLIT in made[0].labels:
            self._refuse_leaks(before, made[0], op.whole_groups_key(before))
        self._mixings = [_follow_step(each, op, before, made) for each in self._mixings]
        if not isinstance(op, FittedOp) or op.fit is None:
            mixed, within = op.mixed_axes(before), op.whole_groups_key(before)
            self._mixings += [_Mixing(step, op, key, axis, within) for key, axes in mixed.items() for axis in axes]

    def _refuse_leaks(self, before: Bundle, part: Part, whole_groups: str | None) -> None:
        for step, op, key, axis, within in self._mixings:
            if within is not None and within == whole_groups:
                continue
            is_left_whole = key in before.arrays and part.bundle.arrays.get(key) is before.arrays[key]
            if not is_left_whole and any(axis.may_be(cut, before) for cut in part.cuts):
                raise _leak_error(step.rpartition(", ")[2] or op.name, op, within)


def _follow_step(mixing: _Mixing, op: Op, before: Bundle, made: Sequence[Part]) -> _Mixing:
    """Return what is known of a mixing after a later step, which may move its axis or change its groups."""
    within = mixing.within
    if within and made and made[0].bundle.arrays.get(within) is not before.arrays.get(within):
        from tensorprep.ops.base.selection_op import SelectionOp  # it brings every way to select and sort

        only_selects = isinstance(op, SelectionOp) and op.as_ is None and op.axis is None
        within = within if only_selects else None
    return mixing._replace(axis=op.move_axis(before, mixing.axis), within=within)


def _leak_error(step: str, op: Op, within: str | None) -> UsageError:
    if isinstance(op, FittedOp):
        return UsageError(
            f"{step} has used values from the rows that would now be held out to compute other rows.",
            hint="Split first, so that the training part is made without them. To allow this leak, give it fit: all.",
        )
    hint = f"Split first, or keep each group whole with groups: {within}." if within else "Split first."
    return UsageError(f"{step} {op.leak}", hint)


def require_part_name(name: str, parts: Iterable[Part]) -> None:
    names = dict.fromkeys(each for part in parts for each in part.labels.values() if isinstance(each, str))
    if name not in (EACH, ALL, *names) and ANY_GROUP not in names:
        hint = f"The parts are {format_list(names)}." if names else "Parts have names only after split, in a pipeline."
        raise UsageError(f"'{name}' is neither a file nor a part.", hint=f"{hint} For a folder, write {name}/.")
