from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from secureboost.cli.arguments import (
    DEFAULT_ADDRESS,
    AcceptBrokenInput,
    ContinueFrom,
    File,
    Ids,
    Json,
    Label,
    ModelIds,
    ModelName,
    ModelPeers,
    NewModelName,
    Out,
    Peers,
    Resume,
    check_output,
    expand_options,
)
from secureboost.cli.output import Terminal, say, show, table_text
from secureboost.cli.pages import Group, Verb
from secureboost.options import ExampleOptions, TrainingOptions

if TYPE_CHECKING:
    from secureboost.service.remote import Remote

Job = Annotated[str, Argument(metavar="JOB", help="As `remote train` printed it.")]
Encoding = Annotated[str | None, Option(help="The encoding of a text file. Default: serve's.")]

remote_command = Typer(cls=Group, no_args_is_help=True, rich_markup_mode=None)


@remote_command.callback()
def choose_service(
    context: Context,
    address: Annotated[
        str, Option(metavar="HOST:PORT", envvar="SECUREBOOST_ADDRESS", help="The service's --listen.")
    ] = DEFAULT_ADDRESS,
    cert: Annotated[
        Path, Option(metavar="FILE", envvar="SECUREBOOST_CERT", help="Its party's identity.pem.")
    ] = Path("identity.pem"),
) -> None:
    """Drive an active service, with the token in SECUREBOOST_TOKEN."""
    context.obj = address, cert


def _remote(context: Context) -> "AbstractContextManager[Remote]":
    from secureboost.service.remote import open_remote

    return open_remote(*context.obj)


@remote_command.command(cls=Verb)
@expand_options
def train(
    context: Context,
    file: File,
    ids: Ids,
    label: Label,
    name: NewModelName,
    parts: ExampleOptions,
    options: TrainingOptions,
    peers: Peers = None,
    continue_from: ContinueFrom = None,
    resume: Resume = False,
    detach: Annotated[bool, Option("--detach", help="Print the job's id, and do not wait.")] = False,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Upload a table and train on it."""
    from secureboost.service.remote import options_text
    from secureboost.transport.service_pb2 import Train

    request = Train(
        model=name,
        peers=peers,
        id_columns=ids,
        encoding=encoding,
        label=label,
        options=options_text(options),
        continue_from=continue_from,
        resume=resume,
        **{part: value for part, value in vars(parts).items() if part != "validation"},
    )
    with _remote(context) as remote:
        job = remote.start(request, [file, parts.validation] if parts.validation else [file])
    if detach:
        show(as_json, {"job": job}, job)
    else:
        say(f"Job {job} has started. It goes on after Ctrl-C; `secureboost remote cancel {job}` stops it.")
        follow(context, job, as_json)


@remote_command.command(cls=Verb)
def follow(context: Context, job: Job, as_json: Json = False) -> None:
    """Show a training job's progress until it ends."""
    with _remote(context) as remote, Terminal() as terminal:
        model = remote.follow(job, terminal)
    show(as_json, {"job": job, "model": model}, f"{model} is trained.")


@remote_command.command(cls=Verb)
def cancel(context: Context, job: Job) -> None:
    """Stop a training job at the end of its round."""
    with _remote(context) as remote:
        remote.cancel(job)
    say(f"Job {job} stops when its round ends, unless it has ended already.")


@remote_command.command(cls=Verb)
def models(context: Context, as_json: Json = False) -> None:
    """List the stored models."""
    with _remote(context) as remote:
        rows = [
            (f"{each.name}@{each.version}", each.current, each.created, " ".join(each.peers))
            for each in remote.models()
        ]
    header = ["model", "current", "created", "peers"]
    show(as_json, {"models": [dict(zip(header, row, strict=True)) for row in rows]}, table_text(header, rows))


@remote_command.command(cls=Verb)
def predict(
    context: Context,
    file: File,
    name: ModelName,
    out: Out,
    peers: ModelPeers = None,
    ids: ModelIds = None,
    accept_broken_input: AcceptBrokenInput = False,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Upload a table and download its predictions."""
    from secureboost.transport.service_pb2 import Predict

    check_output(out, file)
    request = Predict(model=name, peers=peers, id_columns=ids, encoding=encoding, suffix=out.suffix.lower())
    request.accept_broken_input = accept_broken_input
    with _remote(context) as remote:
        model = remote.predict(request, file, out, Terminal())
    show(as_json, {"model": model}, f"{model} scored {file}: {out}")
