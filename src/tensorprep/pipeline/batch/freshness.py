"""Decides whether a task must run, and says why."""

from __future__ import annotations

from tensorprep import __version__
from tensorprep.engine.runtime import Settings
from tensorprep.pipeline.batch.digests import FileState, stamp_of, state_of
from tensorprep.pipeline.batch.record import Entry, Record
from tensorprep.pipeline.batch.task import Task

FIRST_RUN = "it has not run before"
NO_RECORD = "--no-record was given"


class Freshness:
    def __init__(self, record: Record, settings: Settings, *, force: bool, hashing: bool = True) -> None:
        """Without `hashing`, no file is read, and one with a new time counts as changed."""
        self.record, self._settings, self._force, self._hashing = record, settings, force, hashing

    def reason_to_run(self, task: Task) -> str | None:
        if not self.record.kept:
            return NO_RECORD
        entry = self.record.entries.get(task.key)
        if entry is None:
            has_outputs = any(stamp_of(task.path(name)) for name, _ in task.writes)
            return "there is no record of how its output was made" if has_outputs else FIRST_RUN
        return self._standing_reason() or _change_of_plan(task, entry) or self._change_of_files(task, entry)

    def remember(self, task: Task, entry: Entry) -> None:
        if not task.uses_pipes:
            self.record.add(task.key, entry)

    def _standing_reason(self) -> str | None:
        if self._force:
            return "--force was given"
        if self._settings.follow_external:
            return "the files behind HDF5 links are not tracked"
        return None

    def _change_of_files(self, task: Task, entry: Entry) -> str | None:
        now: dict[str, dict[str, FileState]] = {"input": {}, "output": {}}
        for role, recorded in (("output", entry.outputs), ("input", entry.inputs)):
            for name, old in recorded.items():
                path = task.path(name)
                stamp = stamp_of(path)
                if stamp is None:
                    return f"its {role} {path} is missing"
                if stamp[0] == old.stamp[0] and stamp != old.stamp and not self._hashing:
                    return f"its {role} {path} has a new time, so its content will be compared"
                state = None if stamp[0] != old.stamp[0] else state_of(path, old) if self._hashing else old
                if state is None or not old.sha256 or state.sha256 != old.sha256:
                    return f"its {role} {path} changed"
                now[role][name] = state
        if (now["input"], now["output"]) != (entry.inputs, entry.outputs):
            self.record.revise(task.key, entry._replace(inputs=now["input"], outputs=now["output"]))
        return None


def _change_of_plan(task: Task, entry: Entry) -> str | None:
    if entry.tool != __version__:
        return f"it last ran with tensorprep {entry.tool}"
    steps = task.fingerprint()
    for name in [*steps, *entry.steps]:
        if steps.get(name) != entry.steps.get(name):
            return f"{name} {'is new' if name not in entry.steps else 'changed' if name in steps else 'was removed'}"
    return None if set(task.inputs).difference(entry.outputs) == set(entry.inputs) else "it reads other files"
