"""Runs all that a pipeline file describes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any, Literal, NamedTuple

from tensorprep.engine.reporting import Reporter
from tensorprep.engine.runtime import Settings
from tensorprep.io.neighbours import sweep
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline.batch import foreach
from tensorprep.pipeline.batch.attempt import Context, NamedReporter
from tensorprep.pipeline.batch.dispatch import Dispatcher
from tensorprep.pipeline.batch.freshness import Freshness
from tensorprep.pipeline.batch.leftovers import find_leftovers
from tensorprep.pipeline.batch.plan import Plan
from tensorprep.pipeline.batch.preview import Preview
from tensorprep.pipeline.batch.record import Record
from tensorprep.pipeline.batch.results import RunResult, TaskResult
from tensorprep.pipeline.batch.task import Task
from tensorprep.pipeline.batch.workers import Workers, processes, resolved
from tensorprep.pipeline.language.jobs import is_pipe, read_jobs
from tensorprep.pipeline.runner import deal_with_leftovers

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
    plan = Plan(read_jobs(source, variables))
    name = os.path.basename(source) if isinstance(source, str) and not is_pipe(source) else "unnamed"
    record = Record(plan.jobs[0].folder, name, reporter.note, kept=options.record)
    freshness = Freshness(record, settings, force=options.force, hashing=options.mode != "dry-run")
    context = Context(plan, freshness, resolved(settings), reporter, on_start)
    if options.mode == "run":
        try:
            results = _first_task_errors(context, options) or _carry_out(context, options, settings)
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
    preview = Preview(context.freshness, context.settings, remote=options.remote)
    steps_of = ("stale", "fresh") if options.mode == "dry-run" else ()
    while True:
        for task in _known_tasks(context.plan, preview.results):
            preview.look(task, steps_of=steps_of)
        if not context.plan.settle(_written(preview.results)):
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
    preview = Preview(context.freshness, context.settings, remote=options.remote)
    firsts = {task.job.name: task for task in reversed(_known_tasks(context.plan, {}))}.values()
    for task in context.plan.tasks:
        if task in firsts and not task.uses_pipes and preview.look(task, steps_of=("stale",)).status == "failed":
            return {task: preview.results[task]}
    return {}


def _carry_out(context: Context, options: Options, settings: Settings) -> Results:
    plan, results = context.plan, Results()
    with ExitStack() as stack:

        @cache
        def hire() -> Workers:
            stack.callback(_sweep_drafts, plan)
            if options.scheduler is None:
                return stack.enter_context(processes(options.jobs or 1, settings))
            from tensorprep.pipeline.batch.cluster import cluster

            return stack.enter_context(cluster(options.scheduler, options.jobs, settings))

        if options.remote:
            hire()  # a wrong address is reported even when all is up to date
        in_parallel = options.scheduler is not None or ((options.jobs or 1) > 1 and len(plan.tasks) > 1)
        dispatcher = Dispatcher(
            context,
            results,
            hire if in_parallel else None,
            keep_going=options.keep_going,
            share_shards=options.scheduler is not None,
        )
        dispatcher.run(_known_tasks(plan, results))
        while not dispatcher.stopped and plan.settle(_written(results)):
            dispatcher.run(_known_tasks(plan, results))
    return results


def _known_tasks(plan: Plan, done: Results) -> list[Task]:
    """Those that are still to do, and wait for no stand-in."""
    known: dict[Task, None] = {}
    for task in plan.tasks:
        if not task.stands_in and all(other in known for other in [*task.needs, *task.follows]):
            known[task] = None
    return [task for task in known if task not in done]


def _written(results: Results) -> dict[Task, list[str]]:
    return {task: list(result.outputs) for task, result in results.items() if result.status in ("ran", "fresh")}


def _sweep_drafts(plan: Plan) -> None:
    """A worker that was killed could not remove its own."""
    for folder in {os.path.dirname(files.head) for task in plan.tasks for _, files in task.writes}:
        sweep(folder)
