"""The verbs with which a passive party offers a table, and takes it back."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secureboost.cli.arguments import (
    Dataset,
    Encoding,
    File,
    Folder,
    Ids,
    Json,
    Terms,
    column_texts,
    listed,
    settings,
)
from secureboost.cli.output import say, show, table_text
from secureboost.errors import InputError
from secureboost.protocol.modes import DEFAULT_MODE, unsealed_notice

_Model = Annotated[
    str, Argument(metavar="MODEL", help="A model's name, for all its versions, or one run's id.")
]
_Trainer = Annotated[str, Option("--with", metavar="PEER", help="The active party that trained it.")]


def share_command(
    folder: Folder,
    dataset: Dataset,
    file: File,
    ids: Ids,
    peer: Annotated[str, Option("--with", metavar="PEER", help="The active party that may use it.")],
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Default: all that the file has now.")
    ] = None,
    purposes: Annotated[
        list[str] | None,
        Option(
            "--for",
            metavar="PURPOSE",
            help="train, predict or explain; may be repeated. Default: the first two.",
        ),
    ] = None,
    until: Annotated[
        datetime | None, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day, in UTC.")
    ] = None,
    publish_names: Annotated[
        bool, Option("--publish-names", help="Show this peer column names, not aliases.")
    ] = False,
    opted_out: Annotated[
        Path | None, Option(metavar="FILE", help="A table of ids that no data set offers to any peer.")
    ] = None,
    reasons: Annotated[
        list[str] | None,
        Option("--reason", metavar="COLUMN=TEXT", help="Publish what to tell customers; may be repeated."),
    ] = None,
    beside: Annotated[
        list[str] | None,
        Option(
            metavar="PEER", help="Another passive party, already trusted, to compute beside; may be repeated."
        ),
    ] = None,
    terms: Terms = None,
    accept: Annotated[
        bool, Option("--accept", help="Share it though it looks broken beside the last good table.")
    ] = False,
    encoding: Annotated[str | None, Option(help="The encoding of a text file. Default: serve's.")] = None,
    database_env: Annotated[
        str | None,
        Option(metavar="VARIABLE", help="FILE is a table of the database whose URL is in this variable."),
    ] = None,
    refresh_seconds: Annotated[
        float | None, Option(min=0.1, help="How often a database is read again. Default: 300.")
    ] = None,
) -> None:
    """Offer a table to a peer (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.grants import grant_table

    named = {"purposes": listed(purposes), "until": until and until.date(), "beside": listed(beside)}
    aliases = grant_table(
        PartyFolder(folder),
        dataset,
        file,
        ids,
        peer,
        columns=listed(columns),
        publish_names=publish_names,
        reasons=column_texts(reasons),
        opted_out=opted_out,
        encoding=encoding,
        database_env=database_env,
        refresh_seconds=refresh_seconds,
        accept=accept,
        say=say,
        terms=settings(terms) | {term: value for term, value in named.items() if value},
    )
    say(f"{peer} may now use {dataset}, on the terms that `secureboost policy {folder}` shows.")
    only_ids = "No column is offered, so the peer can only find the common ids, with `secureboost align`."
    show(False, {}, table_text(["column", "alias"], list(aliases.items())) if aliases else only_ids)


def accept_command(
    folder: Folder,
    dataset: Annotated[str | None, Argument(metavar="[DATASET]", help="Whose table is held back.")] = None,
    opted_out: Annotated[
        bool, Option("--opted-out", help="Accept opt-out lists that have become much shorter.")
    ] = False,
    encoding: Encoding = "utf-8",
) -> None:
    """Let a refreshed table go live although it looks broken (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.grants import accept_lists, accept_table

    if not (dataset or opted_out):
        raise InputError("Name the data set to accept, or give --opted-out.")
    if opted_out:
        for file, ids in accept_lists(PartyFolder(folder), encoding).items():
            say(f"{file} is accepted with {ids:,} ids.")
    if dataset:
        for sentence in accept_table(PartyFolder(folder), dataset, encoding):
            say(sentence)
        say(f"{dataset} is accepted as it is now, for every peer that it is shared with.")


def policy_command(
    folder: Folder,
    dataset: Annotated[str | None, Argument(metavar="[DATASET]", help="Default: every data set.")] = None,
    peer: Annotated[str | None, Option("--with", metavar="PEER", help="Default: every peer.")] = None,
    terms: Terms = None,
    top_up: Annotated[float, Option(min=0, help="Raise disclosure_limit by this many equations a row.")] = 0,
    as_json: Json = False,
) -> None:
    """Show or change what peers may do (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.grants import grant_statuses, set_terms

    party = PartyFolder(folder)
    if terms or top_up:
        if not (dataset and peer):
            raise InputError(
                "To change terms, name the data set and the peer: policy DIR DATASET --with PEER."
            )
        set_terms(party, dataset, peer, settings(terms), top_up)
    found = grant_statuses(party, dataset, peer)
    blocks = [
        table_text(
            [f"{each.dataset}, with {each.peer}", "value", "spent"],
            [
                (term, ", ".join(value) if isinstance(value, list) else value, each.spent.get(term, ""))
                for term, value in each.terms.items()
            ],
        )
        for each in found
    ]
    for each in found:
        if each.terms["modes"] and DEFAULT_MODE.name not in each.terms["modes"]:
            say(unsealed_notice(party.config.name, each.dataset, each.peer))
    show(as_json, {"grants": [each._asdict() for each in found]}, "\n\n".join(blocks) or "Nothing is shared.")


def unshare_command(
    folder: Folder,
    dataset: Dataset,
    peer: Annotated[str | None, Option("--with", metavar="PEER", help="Default: every peer.")] = None,
) -> None:
    """Withdraw a table (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.grants import withdraw_table

    peers = withdraw_table(PartyFolder(folder), dataset, peer)
    say(f"{dataset} is no longer shared with {', '.join(peers) or 'anyone'}.")


def approve_command(folder: Folder, model: _Model, peer: _Trainer) -> None:
    """Let a model score that the policy holds back (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.holdings import approve

    runs = approve(PartyFolder(folder), peer, model)
    say(f"Approved {len(runs)} version(s), but no later one. `secureboost revoke` stops them again.")


def revoke_command(folder: Folder, model: _Model, peer: _Trainer) -> None:
    """Stop answering for a peer's model (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.holdings import revoke

    runs = revoke(PartyFolder(folder), peer, model)
    say(f"Revoked {len(runs)} version(s). To undo it, take them off revoked_runs in party.toml.")
