"""The process around a command: signals, error messages and the exit code."""

from __future__ import annotations

import atexit
import gc
import os
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from tensorprep.cli.app import app
from tensorprep.cli.console import escape_controls
from tensorprep.engine.runtime.threads import Stopped, stopping
from tensorprep.model.errors import CheckError, TensorprepError, mask_secrets

_BAD_INPUT, _BUG = 2, 70
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""High enough that importing an op and a format starts no garbage collection."""
_received: list[int] = []


def run_process() -> NoReturn:
    final_code: list[int] = []
    atexit.register(_exit_without_teardown, final_code)  # it runs after the handlers that libraries register later
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _raise_stopped)
    with suppress(OSError, ValueError):  # concat keeps every input open
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    try:
        code = run_command(sys.argv[1:])
        if sys.stdout:  # None when it was closed
            sys.stdout.flush()
    except Stopped:
        _exit_by_signal(_received[0])
    except BrokenPipeError:
        _exit_by_signal(signal.SIGPIPE)
    final_code.append(code)
    sys.exit(code)


def _exit_without_teardown(final_code: list[int]) -> None:
    """Spare Python the taking apart of its modules and arrays, which is a tenth of a short command."""
    if final_code:
        with suppress(OSError, ValueError, AttributeError):  # it may be closed
            sys.stderr.flush()
        os._exit(final_code[0])


def run_command(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        if os.environ.get("_TENSORPREP_COMPLETE"):
            from tensorprep.cli.commands.completion import complete

            return complete(app)
        with app.make_context("tensorprep", list(arguments)) as context:
            app.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.message = mask_secrets(error.message)  # type: ignore[misc]
        error.show()
        return error.exit_code
    except BrokenPipeError:
        raise
    except Exception as error:
        if "--debug" in arguments or os.environ.get("TENSORPREP_DEBUG"):
            import traceback

            traceback.print_exc()
        message, code = describe_error(error)
        print_error(message, code)
        return code
    return 0


def describe_error(error: Exception) -> tuple[str, int]:
    """Return an error's message and exit code."""
    if isinstance(error, TensorprepError):
        return str(error), error.exit_code
    if isinstance(error, MemoryError):
        return (
            f"out of memory ({error or 'no detail'}). Lower --memory, so that more goes to temporary files.",
            _BAD_INPUT,
        )
    if isinstance(error, OSError):
        return f"{error.filename or 'a file'}: {error.strerror or error}.", _BAD_INPUT
    return f"a bug in tensorprep: {error!r}. Please report it, with the traceback that --debug prints.", _BUG


def print_error(message: str, code: int) -> None:
    """Print the message, marked as an error unless it is what a check found."""
    prefix = "" if code == CheckError.exit_code else "error: "
    click.echo(escape_controls(prefix + message), err=True)


def _raise_stopped(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second one must not interrupt the cleaning up
    _received.append(number)
    stopping.set()
    raise Stopped


def _exit_by_signal(number: int) -> NoReturn:
    """End the process by the signal, which shells and make treat differently from an exit code."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
