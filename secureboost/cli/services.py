"""The verbs that run a service."""

import sys
import time
from contextlib import ExitStack, suppress
from typing import Annotated, Literal

from typer import Option

from secureboost.cli.arguments import DEFAULT_ADDRESS, Encoding, Folder, ModelPeers, expand_options
from secureboost.cli.output import say, show, table_text
from secureboost.errors import InputError
from secureboost.options import Compute

_DEFAULT_HTTPS = "127.0.0.1:8443"


@expand_options
def serve_command(
    folder: Folder,
    compute: Compute,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="For gRPC. Port 0 takes any free one.")
    ] = DEFAULT_ADDRESS,
    role: Annotated[
        Literal["active", "passive"] | None,
        Option(help="Default: active if DIR shares no table, and has callers or a peer's address."),
    ] = None,
    https: Annotated[
        str | None, Option(metavar="HOST:PORT", help=f"For JSON scoring (active). Default: {_DEFAULT_HTTPS}.")
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model", metavar="NAME", help="Keep it connected, ready to score (active); may be repeated."
        ),
    ] = None,
    peers: ModelPeers = None,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Offer Prometheus metrics there, over plain HTTP.")
    ] = None,
    encoding: Encoding = "utf-8",
    simulated: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run this party's service until it is stopped. Prints its addresses, and logs as JSON."""
    from secureboost.compiled import load_numba
    from secureboost.monitoring import json_logs, metrics_page, note
    from secureboost.party.folder import PartyFolder
    from secureboost.transport.addresses import with_port

    party = PartyFolder.open(folder)
    role = role or party.config.usual_role
    if role == "passive" and (https or models or peers):
        raise InputError(
            "--https, --model and --peer are for an active party; add --role active if it is one."
        )
    load_numba()
    with ExitStack() as running:
        if not simulated:
            running.enter_context(json_logs(party))
        urls = [running.enter_context(metrics_page(metrics))] if metrics else []
        if role == "active":
            from secureboost.service.server import ActiveService

            active = ActiveService(
                party,
                listen,
                https or _DEFAULT_HTTPS,
                compute,
                encoding,
                peers=peers or (),
                models=models or (),
            )
            running.callback(active.stop)
            addresses = [with_port(listen, active.port), active.url, *urls]
        else:
            from secureboost.passive.service import PassiveService

            passive = PassiveService(party, listen, compute, encoding)
            running.callback(passive.stop)
            addresses = [with_port(listen, passive.port), *urls]
        with suppress(KeyboardInterrupt):
            note("serving", party=party.config.name, role=role, addresses=addresses)
            print("\n".join(addresses), flush=True)
            if simulated:
                sys.stdin.read()
            else:
                # Python acts on a signal only when this thread wakes, and another thread may have taken it.
                while True:
                    time.sleep(0.2)
        note("stopping")


def health_command(
    folder: Folder,
    address: Annotated[str, Option(metavar="HOST:PORT", help="Where `serve` listens.")] = DEFAULT_ADDRESS,
    alive: Annotated[
        bool,
        Option("--alive", help="Pass even if a table is held back: for a check that restarts the service."),
    ] = False,
) -> None:
    """Check that this party's own service is up and its tables are current; exit with 1 if not."""
    from secureboost.party.folder import PartyFolder
    from secureboost.party.trust import own_target
    from secureboost.passive.health import held_back
    from secureboost.transport.probe import check_health

    check_health(own_target(party := PartyFolder(folder), address))
    if not alive and (names := held_back(party)):
        raise InputError(
            f"The service is up, but holds back the newest table of {', '.join(names)}. "
            f"`secureboost doctor {folder}` gives the cause and the remedy."
        )
    print("SERVING")


def callers_command(
    folder: Folder,
    add: Annotated[str | None, Option(metavar="NAME", help="Print a new token for this caller.")] = None,
    may_train: Annotated[bool, Option("--may-train", help="Let the new token train too.")] = False,
    remove: Annotated[str | None, Option(metavar="NAME", help="Refuse it from its next call.")] = None,
) -> None:
    """List, add or remove those who may call the active service."""
    from secureboost.party.folder import PartyFolder
    from secureboost.service.auth import add_caller, remove_caller

    party = PartyFolder.open(folder)
    if remove:
        remove_caller(party, remove)
    if add:
        token = add_caller(party, add, may_train)
        say(f"The token of {add}, which is not kept and cannot be shown again:")
        print(token)
    else:
        rows = [(name, "yes" if each.may_train else "no") for name, each in party.config.callers.items()]
        show(False, {}, table_text(["caller", "may train"], rows))
