"""Arguments that several verbs take, and command-line options made from a dataclass's fields."""

import csv
import functools
import inspect
import runpy
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from secureboost.errors import InputError
from secureboost.options import BROKEN_INPUT_HELP

if TYPE_CHECKING:
    from secureboost.party.outputs import Kind

DEFAULT_ADDRESS = "127.0.0.1:7443"

Folder = Annotated[Path, Argument(metavar="DIR", help="This party's folder.")]
File = Annotated[Path, Argument(metavar="FILE", help="A table: CSV, TSV (also gzipped), Parquet or Excel.")]
Dataset = Annotated[str, Argument(metavar="DATASET", help="The name under which peers ask for the table.")]
Ids = Annotated[
    list[str], Option("--id", metavar="COLUMN", help="The id column; repeat it for a longer key.")
]
ModelIds = Annotated[
    list[str] | None, Option("--id", metavar="COLUMN", help="The id column. Default: as in training.")
]
Label = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
Peers = Annotated[
    list[str] | None,
    Option("--peer", metavar="NAME:DATASET", help="A passive party's table; may be repeated."),
]
ModelPeers = Annotated[
    list[str] | None,
    Option("--peer", metavar="NAME:DATASET", help="A peer's table. Default: the one that it trained on."),
]
NewModelName = Annotated[
    str, Option("--model", metavar="NAME", help="Training again makes a new version of it.")
]
ContinueFrom = Annotated[str | None, Option(metavar="MODEL", help="Add rounds to this model.")]
Resume = Annotated[bool, Option("--resume", help="Finish an interrupted run.")]
ModelName = Annotated[str, Option("--model", metavar="NAME", help="NAME, or NAME@3 for a given version.")]
Out = Annotated[Path, Option(metavar="FILE", help="Where to write: .csv, .tsv or .parquet.")]
Encoding = Annotated[str, Option(help="The encoding of text files, such as cp1252 or utf-16.")]
Json = Annotated[bool, Option("--json", help="Print the result as one line of JSON.")]
AcceptBrokenInput = Annotated[bool, Option("--accept-broken-input", help=BROKEN_INPUT_HELP)]
Certificate = Annotated[
    Path | None, Option("--cert", metavar="FILE", help="The company's certificate (PEM).")
]
Key = Annotated[Path | None, Option("--key", metavar="FILE", help="The private key of --cert (PEM).")]
Terms = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="TERM=VALUE", help="A term of the policy, such as max_depth=10; may be repeated."
    ),
]


@dataclass
class ScoringArguments:
    """What every verb that scores a file is told."""

    folder: Folder
    file: File
    name: ModelName
    peers: ModelPeers = None
    ids: ModelIds = None
    encoding: Encoding = "utf-8"


def listed(texts: Sequence[str] | None) -> list[str] | None:
    """Names from repeated options, each of which may hold several: `a,b` or `"a,b",c`."""
    return [name for row in csv.reader(texts, skipinitialspace=True) for name in row] if texts else None


def settings(texts: Sequence[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` pairs, with values written as in party.toml."""
    values = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            values[name.strip()] = tomllib.loads(f"value = {value if name else ''}")["value"]
        except tomllib.TOMLDecodeError:
            raise InputError(
                f"{text!r} cannot be read. Write NAME=VALUE as in max_depth=10, or for a list "
                """'modes=["blind","classic"]'."""
            ) from None
    return values


def column_texts(texts: Sequence[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{text!r} is not COLUMN=TEXT.")
    return dict(text.split("=", 1) for text in texts or ())


def _objective(text: str | None) -> Any:
    file, _, name = (text or "").rpartition(":")
    if not file.endswith(".py"):
        return text
    if not callable(function := runpy.run_path(file).get(name)):
        raise InputError(f"{file} has no function {name!r}.")
    return function


# For the types of field that a command line lacks: what is typed instead, its form, and how it is read.
_SPELLINGS: dict[Any, tuple[Any, str, Callable[[Any], Any]]] = {
    Sequence[str] | None: (list[str] | None, "A,B", listed),
    Mapping[str, int] | None: (list[str] | None, "A=1,B=-1", lambda texts: settings(listed(texts)) or None),
    Sequence[Sequence[str]] | None: (
        list[str] | None,
        "A,B",
        lambda texts: [listed([text]) for text in texts] if texts else None,
    ),
    str | Callable[..., Any] | None: (str | None, "NAME|FILE.py:FUNCTION", _objective),
}


def expand_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter that is a dataclass into one option for each of its fields."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in parameters if is_dataclass(each.annotation)
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(
                **{field.name: _read(field, given.pop(field.name)) for field in fields(group)}
            )
        command(**given)

    expanded = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each.name not in groups]
    expanded += [_parameter(field) for group in groups.values() for field in fields(group)]
    run.__dict__["__signature__"] = inspect.Signature(expanded)
    run.__annotations__ = {each.name: each.annotation for each in expanded}
    return run


def _parameter(field: Field[Any]) -> inspect.Parameter:
    annotation: Any = field.type
    if field.metadata:
        kind, form, _ = _SPELLINGS.get(field.type, (field.type, None, None))
        annotation = Annotated[kind, Option(metavar=form, help=field.metadata["help"])]
    default = inspect.Parameter.empty if field.default is MISSING else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _read(field: Field[Any], value: Any) -> Any:
    return _SPELLINGS[field.type][2](value) if field.type in _SPELLINGS else value


def check_output(out: Path, *inputs: Path | None, kind: "Kind | None" = None) -> None:
    """Before any work is done, or any quota spent. By default the results are predictions."""
    from secureboost.party import outputs

    _check_folder(out)
    outputs.check_output(out, kind or outputs.PREDICTIONS, *inputs)


def check_table_output(out: Path | None, *inputs: Path | None, kind: "Kind | None" = None) -> None:
    from secureboost.data.writing import check_suffix

    if out:
        check_suffix(out)
        check_output(out, *inputs, kind=kind)


def check_json_output(out: Path) -> None:
    """What it may replace is checked as it is written, since Python's callers need that too."""
    _check_folder(out)
    if out.suffix != ".json":
        raise InputError(f"{out} will hold JSON, so its name must end in .json.")


def _check_folder(out: Path) -> None:
    if not out.absolute().parent.is_dir():
        raise InputError(f"{out} cannot be written: there is no folder {out.parent}.")
