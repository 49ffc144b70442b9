"""Runs all that a pipeline file describes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, Literal, NamedTuple

from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.reading import real_path
from tensorprep.io.storage.locking import remove_orphaned_files
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline import patterns
from tensorprep.pipeline.language.jobs import is_pipe, read_jobs
from tensorprep.pipeline.runner import deal_with_leftovers
from tensorprep.pipeline.tasks import foreach
from tensorprep.pipeline.tasks.attempt import Context, NamedReporter
from tensorprep.pipeline.tasks.dry_run import DryRun
from tensorprep.pipeline.tasks.files import Files, Index
from tensorprep.pipeline.tasks.freshness import Freshness
from tensorprep.pipeline.tasks.graph import TaskGraph
from tensorprep.pipeline.tasks.record import Record
from tensorprep.pipeline.tasks.results import RunResult, TaskResult
from tensorprep.pipeline.tasks.scheduler import Scheduler
from tensorprep.pipeline.tasks.task import Task
from tensorprep.pipeline.tasks.workers import Workers, start_processes, with_machine_defaults

Description = str | os.PathLike[str] | Mapping[str, Any]
Results = dict[Task, TaskResult]


class Options(NamedTuple):
    mode: Literal["run", "check", "dry-run"] = "run"
    force: bool = False
    keep_going: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    record: bool = True
    """Without it every task runs, no file is hashed, and nothing is kept in `.tensorprep/`."""

    @property
    def remote(self) -> bool:
        return self.scheduler not in (None, "local")


def run(
    description: Description,
    variables: Mapping[str, object] | None = None,
    options: Options = Options(),  # noqa: B008
    settings: Settings = Settings(),  # noqa: B008
    reporter: Reporter | None = None,
) -> RunResult:
    """Run a YAML file, or the mapping that one would hold. A task's error is raised, unless `keep_going`."""
    result = run_tasks(description, variables or {}, options, settings, reporter or Reporter(), lambda *_: None)
    for task in [] if options.keep_going else result.having("failed"):
        assert task.error
        if task.name and isinstance(task.error, TensorprepError):
            task.error.step = ": ".join(filter(None, (task.name, task.error.step)))
        raise task.error
    return result


def run_tasks(
    description: Description,
    variables: Mapping[str, object],
    options: Options,
    settings: Settings,
    reporter: Reporter,
    on_start: Callable[[str, str], None],
) -> RunResult:
    """As `run`, with tasks' errors in the result. `on_start` is told each stale task's name and reason."""
    source = description if isinstance(description, Mapping) else os.fspath(description)
    plan = TaskGraph(read_jobs(source, variables))
    name = os.path.basename(source) if isinstance(source, str) and not is_pipe(source) else "unnamed"
    record = Record(plan.jobs[0].folder, name, reporter.note, kept=options.record)
    freshness = Freshness(record, settings, force=options.force, hashing=options.mode != "dry-run")
    context = Context(plan, freshness, with_machine_defaults(settings), reporter, on_start)
    if options.mode == "run":
        try:
            results = _first_task_errors(context, options) or _execute_tasks(context, options, settings)
        finally:
            record.close()
        _deal_with_leftovers(context, results)
    else:
        results = _preview(context, options)
    unstarted = "the run stopped at a failure"
    searched = (folder for job in plan.jobs for folder in foreach.searched_folders(job))
    tasks = (results.get(task) or TaskResult(task.name, "blocked", unstarted) for task in plan.tasks)
    return RunResult(tuple(tasks), tuple(dict.fromkeys(searched)))


def _preview(context: Context, options: Options) -> Results:
    preview = DryRun(context.freshness, context.settings, remote=options.remote)
    steps_of = ("stale", "fresh") if options.mode == "dry-run" else ()
    while True:
        for task in _known_tasks(context.plan, preview.results):
            preview.look(task, steps_of=steps_of)
        if not context.plan.expand_placeholders(_written(preview.results)):
            break
    results = {task: preview.results.get(task) or preview.look(task) for task in context.plan.tasks}
    if context.settings.clean:
        for task in find_leftovers(context.plan.tasks, results):
            results[task] = results[task]._replace(status="stale", reason="--clean has older files to remove")
    return results


def _deal_with_leftovers(context: Context, results: Results) -> None:
    """Report or remove older parts. This comes last, when the files of every task are known."""
    clean = context.settings.clean
    if clean or any(result.status == "ran" for result in results.values()):
        for task, paths in find_leftovers(context.plan.tasks, results).items():
            if clean or results[task].status == "ran":
                deal_with_leftovers(paths, NamedReporter(task.name, context.reporter).note, clean=clean)


def _first_task_errors(context: Context, options: Options) -> Results:
    """Plans the first task of each job, so that a slip in the last job does not wait for the first to end."""
    if len(context.plan.jobs) == 1 or options.keep_going:
        return {}
    preview = DryRun(context.freshness, context.settings, remote=options.remote)
    firsts = {task.job.name: task for task in reversed(_known_tasks(context.plan, {}))}.values()
    for task in context.plan.tasks:
        if task in firsts and not task.uses_pipes and preview.look(task, steps_of=("stale",)).status == "failed":
            return {task: preview.results[task]}
    return {}


def _execute_tasks(context: Context, options: Options, settings: Settings) -> Results:
    plan, results = context.plan, Results()
    with ExitStack() as stack:

        @cache
        def start_workers() -> Workers:
            stack.callback(_sweep_drafts, plan)
            if options.scheduler is None:
                return stack.enter_context(start_processes(options.jobs or 1, settings))
            from tensorprep.pipeline.tasks.workers import connect_cluster

            return stack.enter_context(connect_cluster(options.scheduler, options.jobs, settings))

        if options.remote:
            start_workers()  # a wrong address is reported even when all is up to date
        in_parallel = options.scheduler is not None or ((options.jobs or 1) > 1 and len(plan.tasks) > 1)
        dispatcher = Scheduler(
            context,
            results,
            start_workers if in_parallel else None,
            keep_going=options.keep_going,
            share_shards=options.scheduler is not None,
        )
        dispatcher.run(_known_tasks(plan, results))
        while not dispatcher.stopped and plan.expand_placeholders(_written(results)):
            dispatcher.run(_known_tasks(plan, results))
    return results


def _known_tasks(plan: TaskGraph, done: Results) -> list[Task]:
    """Those that are still to do, and wait for no stand-in."""
    known: dict[Task, None] = {}
    for task in plan.tasks:
        if not task.stands_in and all(other in known for other in [*task.needs, *task.follows]):
            known[task] = None
    return [task for task in known if task not in done]


def _written(results: Results) -> dict[Task, list[str]]:
    return {task: list(result.outputs) for task, result in results.items() if result.status in ("ran", "fresh")}


def _sweep_drafts(plan: TaskGraph) -> None:
    """A worker that was killed could not remove its own."""
    for folder in {os.path.dirname(files.head) for task in plan.tasks for _, files in task.writes}:
        remove_orphaned_files(folder)


def find_leftovers(tasks: Sequence[Task], results: Mapping[Task, TaskResult]) -> dict[Task, list[str]]:
    """The leftovers of each finished task that has any. A task that has not finished keeps all that it might use."""
    finished = {task: result for task, result in results.items() if result.status in ("ran", "fresh")}
    candidates = {path: task for task in finished for path in _fitting_files(task)}
    if not candidates:
        return {}
    in_use: Index[Task] = Index()
    for task in tasks:
        written = [files for _, files in task.writes]
        if task in finished:
            written = [Files(real_path(path)) for path in finished[task].outputs]
        for files in [*written, *(files for _, files in task.reads)]:
            in_use.add(files, task)
    found: dict[Task, list[str]] = {}
    for path, task in candidates.items():
        if not any(in_use.meeting(Files(real_path(path)))):
            found.setdefault(task, []).append(path)
    return found


def _fitting_files(task: Task) -> Iterator[str]:
    for step, split_names in task.saves():
        fields = patterns.fields(step.pattern)
        if fields and fields <= {*patterns.COUNTERS, "split"}:
            yield from patterns.find_matching_files(
                step.pattern, task.job.folder, [{"split": name} for name in split_names], ()
            )
