"""Runs all that a pipeline file describes, or for a dry run or a check, says what would run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any, Literal, NamedTuple

from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.address import Address
from tensorprep.io.storage.atomic import remove_orphaned_files
from tensorprep.io.storage.paths import real_path
from tensorprep.model.errors import TensorprepError
from tensorprep.model.wording import format_list
from tensorprep.pipeline.language.jobs import is_pipe, read_jobs
from tensorprep.pipeline.tasks import foreach
from tensorprep.pipeline.tasks.attempt import RunContext
from tensorprep.pipeline.tasks.file_sets import FileIndex, FileSet
from tensorprep.pipeline.tasks.freshness import Freshness
from tensorprep.pipeline.tasks.graph import TaskGraph
from tensorprep.pipeline.tasks.leftovers import Leftovers
from tensorprep.pipeline.tasks.record import Record
from tensorprep.pipeline.tasks.results import RunResult, TaskResult
from tensorprep.pipeline.tasks.scheduler import Scheduler
from tensorprep.pipeline.tasks.task import Task
from tensorprep.pipeline.tasks.workers import Workers, start_processes, with_machine_defaults

Description = str | os.PathLike[str] | Mapping[str, Any]
Results = dict[Task, TaskResult]


class RunOptions(NamedTuple):
    mode: Literal["run", "check", "dry-run"] = "run"
    force: bool = False
    keep_going: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    record: bool = True
    """Without it every task runs, no file is hashed, and nothing is kept in `.tensorprep/`."""
    sha256: bool = False
    """Whether the results should give each file's SHA-256."""

    @property
    def remote(self) -> bool:
        return self.scheduler not in (None, "local")


def run(
    description: Description,
    variables: Mapping[str, object] | None = None,
    options: RunOptions = RunOptions(),  # noqa: B008
    settings: Settings = Settings(),  # noqa: B008
    reporter: Reporter | None = None,
) -> RunResult:
    """Run a YAML file, or the mapping that one would hold. A task's error is raised, unless `keep_going`."""
    result = run_tasks(description, variables or {}, options, settings, reporter or Reporter(), lambda *_: None)
    if options.keep_going:
        return result
    for task in result.having("failed"):
        assert task.error
        if task.name and isinstance(task.error, TensorprepError):
            task.error.step = ": ".join(filter(None, (task.name, task.error.step)))
        raise task.error
    return result


def run_tasks(
    description: Description,
    variables: Mapping[str, object],
    options: RunOptions,
    settings: Settings,
    reporter: Reporter,
    on_start: Callable[[str, str], None],
) -> RunResult:
    """Run the tasks, and return their errors in the result. `on_start` is told each stale task's name and reason."""
    source = description if isinstance(description, Mapping) else os.fspath(description)
    jobs = read_jobs(source, variables)
    name = os.path.basename(source) if isinstance(source, str) and not is_pipe(source) else None
    record = Record(jobs[0].folder, name, reporter.note, enabled=options.record, sha256=options.sha256)
    freshness = Freshness(record, settings, force=options.force, hashing=options.mode != "dry-run")
    leftovers = Leftovers(jobs, record, settings, reporter.note)
    leftovers.check_matches()
    graph = leftovers.graph
    context = RunContext(graph, freshness, leftovers, with_machine_defaults(settings), reporter, on_start)
    if options.mode == "run":
        try:
            results = _check_first_tasks(context, options) or _execute_tasks(context, options, settings)
            _handle_leftovers(context, results)
        finally:
            record.close()
    else:
        results = _dry_run(context, options)
    unstarted = "the run stopped at a failure"
    searched = (folder for job in graph.jobs for folder in foreach.searched_folders(job, graph.input_globs(job)))
    tasks = (results.get(task) or TaskResult(task.name, "blocked", unstarted) for task in graph.tasks)
    return RunResult(tuple(tasks), tuple(dict.fromkeys(searched)))


def _dry_run(context: RunContext, options: RunOptions) -> Results:
    from tensorprep.pipeline.tasks.dry_run import DryRun

    dry_run = DryRun(context.freshness, context.settings, remote=options.remote)
    plan_if = ("stale", "fresh") if options.mode == "dry-run" else ()
    while True:
        for task in _runnable_tasks(context.graph, dry_run.results):
            dry_run.add(task, plan_if=plan_if)
        if not context.graph.expand_placeholders(_written_paths(dry_run.results)):
            break
        context.leftovers.check_matches()
    results = {task: dry_run.results.get(task) or dry_run.add(task) for task in context.graph.tasks}
    for task, result in results.items():
        if result.status in ("fresh", "stale") and not task.is_placeholder:
            results[task] = _predict_refusal(context, task, result, options)
    fresh = [task for task, result in results.items() if result.status == "fresh"]
    if fresh and context.settings.clean and any(_find_leftovers(context, results).values()):
        results[fresh[-1]] = results[fresh[-1]]._replace(status="stale", reason="--clean has older files to remove")
    return results


def _predict_refusal(context: RunContext, task: Task, result: TaskResult, options: RunOptions) -> TaskResult:
    """Return the result of a task that a run would refuse: failed in a dry run, and stale for a check."""
    try:
        context.leftovers.require_none_read(task, dry_run=True)
        in_place = context.freshness.in_place(task)
        if in_place and options.mode == "dry-run" and _is_surely_stale(context, task):
            in_place.require_originals()
    except TensorprepError as error:
        if options.mode == "check":
            return result._replace(status="stale", reason=error.message.rstrip("."))
        return result._replace(status="failed", error=error)
    return result


def _is_surely_stale(context: RunContext, task: Task) -> bool:
    """A dry run hashes nothing, so it takes a file that was only touched for changed."""
    return Freshness(context.freshness.record, context.settings, force=False).reason_to_run(task) is not None


def _handle_leftovers(context: RunContext, results: Results) -> None:
    """Remove or report what earlier runs have left. This comes last, when the files of every task are known."""
    if not context.settings.clean and not any(result.status == "ran" for result in results.values()):
        return
    found = _find_leftovers(context, results)
    context.leftovers.remove([address for address, may_remove in found.items() if may_remove])
    if staying := [str(address) for address, may_remove in found.items() if not may_remove]:
        hint = "" if context.settings.clean else " --clean removes such outputs."
        context.reporter.note(f"no longer made, and not read by any job: {format_list(staying, 4)}.{hint}")


def _check_first_tasks(context: RunContext, options: RunOptions) -> Results:
    """Plan the first task of each job, so that a mistake in the last does not wait for the first to end.

    Return the result of one that fails, or nothing.
    """
    if len(context.graph.jobs) == 1 or options.keep_going:
        return {}
    from tensorprep.pipeline.tasks.dry_run import DryRun

    dry_run = DryRun(context.freshness, context.settings, remote=options.remote)
    firsts = {task.job.name: task for task in reversed(_runnable_tasks(context.graph, {}))}.values()
    for task in context.graph.tasks:
        if task in firsts and not task.uses_pipes and dry_run.add(task, plan_if=("stale",)).status == "failed":
            return {task: dry_run.results[task]}
    return {}


def _execute_tasks(context: RunContext, options: RunOptions, settings: Settings) -> Results:
    graph, results = context.graph, Results()
    with ExitStack() as stack:

        @cache
        def start_workers() -> Workers:
            stack.callback(_remove_temporary_files, graph)
            if options.scheduler is None:
                return stack.enter_context(start_processes(options.jobs or 1, settings))
            from tensorprep.pipeline.tasks.cluster import connect_cluster

            return stack.enter_context(connect_cluster(options.scheduler, options.jobs, settings))

        if options.remote:
            start_workers()  # a wrong address is reported even when all is up to date
        in_parallel = options.scheduler is not None or ((options.jobs or 1) > 1 and len(graph.tasks) > 1)
        scheduler = Scheduler(
            context,
            results,
            start_workers if in_parallel else None,
            keep_going=options.keep_going,
            divide_shards=options.scheduler is not None,
        )
        scheduler.run(_runnable_tasks(graph, results))
        while not scheduler.stopped and graph.expand_placeholders(_written_paths(results)):
            context.leftovers.check_matches()
            scheduler.run(_runnable_tasks(graph, results))
    return results


def _runnable_tasks(graph: TaskGraph, done: Results) -> list[Task]:
    """Return the tasks that are still to do, and wait for no placeholder."""
    known: dict[Task, None] = {}
    for task in graph.tasks:
        if not task.is_placeholder and all(other in known for other in [*task.needs, *task.follows]):
            known[task] = None
    return [task for task in known if task not in done]


def _written_paths(results: Results) -> dict[Task, list[str]]:
    return {task: list(result.outputs) for task, result in results.items() if result.status in ("ran", "fresh")}


def _remove_temporary_files(graph: TaskGraph) -> None:
    """Remove what a killed worker could not."""
    for folder in {os.path.dirname(files.head) for task in graph.tasks for _, files in task.writes}:
        remove_orphaned_files(folder)


def _find_leftovers(context: RunContext, results: Results) -> dict[Address, bool]:
    """Return what earlier runs have left, and whether each may be removed. An unfinished task keeps all it may use."""
    finished = {task: result for task, result in results.items() if result.status in ("ran", "fresh")}
    found = {each.address: context.leftovers.may_remove(each) for each in context.leftovers.find_all(finished)}
    if not found:
        return {}
    in_use: FileIndex[Task] = FileIndex()
    for task in context.graph.tasks:
        written = [files for _, files in task.writes]
        if task in finished:
            written = [FileSet(real_path(path)) for path in finished[task].outputs]
        for files in [*written, *(files for _, files in task.reads)]:
            in_use.add(files, task)

    def is_in_use(address: Address) -> bool:
        file = FileSet(real_path(address.path), key=address.key)
        if address.key is None:
            return any(in_use.overlapping(file))
        return any(files.key is not None and files.keys_overlap(file) for files, _ in in_use.overlapping(file))

    return {address: may_remove for address, may_remove in found.items() if not is_in_use(address)}
