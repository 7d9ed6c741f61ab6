"""The `secureboost` executable: the verb NAME is the function `NAME_command` in one of its modules.

A verb imports what it needs when it runs, so that `--help` and the quick verbs load no numerical library.
"""

import atexit
import gc
import os
import signal
import sys
import threading
from importlib import import_module
from itertools import chain
from typing import Annotated

import typer

from secureboost.cli.output import printable
from secureboost.cli.pages import VERBS, Verb, Verbs
from secureboost.errors import SecureBoostError

_MODULES = ("trials", "audit", "party", "grants", "training", "scoring", "models", "services", "remote")
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_EXIT_SECONDS = 1.0


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Train gradient-boosted trees across organisations that keep their columns to themselves.\n\n"
        "The active party has the labels and gets the model. A passive party adds columns for the same ids.",
        epilog="Start with `secureboost demo`. Add --debug to any command to see a failure's traceback.",
        cls=Verbs,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_own_options)
    groups = [import_module(f"{__name__}.{name}") for name in _MODULES]
    commands = {name: value for group in groups for name, value in vars(group).items()}
    for verb in chain(*VERBS.values()):
        if isinstance(command := commands[f"{verb}_command"], typer.Typer):
            app.add_typer(command, name=verb)
        else:
            app.command(verb, cls=Verb)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"secureboost {version('secureboost')}")
        raise typer.Exit


def _own_options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    # Imports make few dead cycles; looking for them as they load, and again at exit, took half a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # As for Ctrl-C, so that drafts are removed and child processes stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        make_app()(arguments, prog_name="secureboost")
    except SystemExit as end:
        if arguments[:1] == ["serve"] and not end.code:
            _cut_exit_short()
        raise
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        sys.exit(f"error: {printable(_message(error))}")


def _cut_exit_short() -> None:
    """Python waits at exit for every pool's threads, and a call that was cut off may hold one for hours."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def _message(error: Exception) -> str:
    match error:
        case SecureBoostError():
            return str(error)
        case OSError(strerror=str(reason)):
            return f"{error.filename}: {reason}." if error.filename else f"{reason}."
        case MemoryError():
            return "This machine's memory ran out. Use fewer rows, columns or bins."
    return f"An unexpected fault: {error!r}. Add --debug to see where."
