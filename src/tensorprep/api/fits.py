"""Finds the call on the training data whose fit a call on other data is to use."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from weakref import WeakKeyDictionary

from tensorprep.api.arguments import python_params
from tensorprep.api.chain import Branch, Call
from tensorprep.api.values import Deferred
from tensorprep.io.storage.tracking import per_run
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.ops.base.fitted_op import FittedOp
from tensorprep.ops.base.kinds import to_list

_NOT_LEARNT = ("fit", "save_fit", "unknown", "key")
"""Arguments that may differ between a call that learns and one that uses its fit."""
_states: Callable[[], WeakKeyDictionary[Learnt, Bundle]] = per_run(WeakKeyDictionary)


@dataclass(frozen=True, eq=False)
class Made:
    """A call, and what it was made on."""

    before: Branch
    call: Call

    def follows_same_calls(self, other: Made) -> bool:
        ours, theirs = self.before.chain, other.before.chain
        return ours.origin is theirs.origin and _equal(ours.calls, theirs.calls)


@dataclass(frozen=True, eq=False)
class Learnt(Deferred):
    """What a call has learnt, as the value of another call's `fit`."""

    made: Made

    def to_bundle(self) -> Bundle:
        if self not in _states():
            op, given = self.made.call
            # `save_fit` makes an op keep its state. Nothing is written.
            built, number = self.made.before.then((op, {**given, "save_fit": "fit.npz"})).build()
            fitted = built.results[-1].ops[number][0]
            assert isinstance(fitted, FittedOp) and fitted.state is not None
            _states()[self] = fitted.state
        return _states()[self]


@dataclass(eq=False)
class SplitRecord:
    """The calls that have learnt on the parts of one split, or of one fold."""

    on_train: list[Made] = field(default_factory=list)
    on_others: list[Made] = field(default_factory=list)
    """Only those without `fit`, which were fitted on the training part after their own earlier calls."""

    def add(self, made: Made, *, is_training: bool) -> None:
        if is_training or made.call[1].get("fit") is None:
            (self.on_train if is_training else self.on_others).append(made)

    def require_none_misfitted(self, made: Made) -> None:
        """Refuse a call on the training part that another part has made first, after other calls."""
        for other in _at_same_place(self.on_others, made, _is_related):
            paired = [made, *_at_same_place(self.on_train, other, _is_related)]
            if not any(map(other.follows_same_calls, paired)):
                raise UsageError(
                    f"{made.call[0].name} was first called on another part with other calls before it.",
                    hint="Split again and call it on the training part first, or give both calls `fit=train`.",
                )

    def find_fit(self, made: Made) -> Learnt | None:
        """Return the fit for a call on another part, or None if its own calls lead to that on the training part."""
        same = _at_same_place(self.on_train, made, _is_same)
        found = same or _at_same_place(self.on_train, made, _is_related)
        if same and all(each.follows_same_calls(same[-1]) for each in same):
            if same[-1].call[1].get("fit") is None and same[-1].follows_same_calls(made):
                return None
            return Learnt(same[-1])
        earlier = []
        if found and found[-1].follows_same_calls(made):
            earlier = _at_same_place(self.on_others, made, _is_related)
        if all(any(map(each.follows_same_calls, [made, *earlier])) for each in found):
            return None  # as in a loop over settings, which makes the same calls on each part
        how = "more than once" if same else "with other options"
        raise UsageError(
            f"{made.call[0].name} was called on the training part {how}, so it is not clear what to fit on.",
            hint="Say which, with `fit=train`.",
        )


def find_fit_in(train: Branch, call: Call, before: Branch | None) -> Learnt | None:
    """Return what `train` has learnt from a call like this one, if any. `before` is None for arrays in memory."""
    history = _history(train)
    for is_alike in (_is_same, _is_related):
        alike = [each for each in history if is_alike(each, call)]
        left = alike[sum(is_alike(each, call) for each in _history(before)) if before else 0 :]
        if not left:
            continue
        options, theirs = _options(call), _options(left[0].call)
        if (before or len(left) == 1) and _equal(options, {name: theirs.get(name) for name in options}):
            return Learnt(left[0])
        raise UsageError(
            f"the dataset in `fit` has been through {call[0].name} with other options, or more than once.",
            hint="Give the same options, or give `fit` that dataset as it was before.",
        )
    return None


def _history(branch: Branch) -> list[Made]:
    return [Made(*each) for each in branch.history()]


def _at_same_place(calls: Iterable[Made], made: Made, is_alike: Callable[[Made, Call], bool]) -> list[Made]:
    """Return the calls like `made` that follow as many such calls as it does: for a second `normalize`, the second."""

    def place(each: Made) -> int:
        return sum(is_alike(earlier, made.call) for earlier in _history(each.before))

    return [each for each in calls if is_alike(each, made.call) and place(each) == place(made)]


def _is_same(made: Made, call: Call) -> bool:
    ours, theirs = made.call, call
    return ours[0] is theirs[0] and _keys(ours) == _keys(theirs) and _equal(_options(ours), _options(theirs))


def _is_related(made: Made, call: Call) -> bool:
    """Return whether it is the same op, has learnt something, and may have worked on some of the same arrays."""
    if made.call[0] is not call[0]:
        return False
    pairs = [(ours, theirs) for ours in _keys(made.call) for theirs in _keys(call)]
    overlaps = any(fnmatchcase(f"{a}/", f"{b}/*") for pair in pairs for a, b in (pair, pair[::-1]))
    return overlaps and made.before.learns(made.call)


def _keys(call: Call) -> Sequence[str]:
    key = call[1].get("key")
    return ["*"] if key is None else [str(each) for each in to_list(key)]


def _options(call: Call) -> dict[str, Any]:
    params = python_params(call[0])
    given = {name: value for name, value in call[1].items() if name not in _NOT_LEARNT and value is not None}
    return {name: value for name, value in given.items() if not _equal(value, params[name][1].default)}


def _equal(first: Any, second: Any) -> bool:
    if first is second or isinstance(first, Deferred) or isinstance(second, Deferred):
        return first is second
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_equal(first[name], second[name]) for name in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    return type(first) is type(second) and pickle.dumps(first) == pickle.dumps(second)  # arrays of any library
