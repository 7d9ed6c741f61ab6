"""The passive operator's decisions: what to offer, on what terms, and what to take back."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from secureboost.data import read_id_list, read_table
from secureboost.data.names import resolve
from secureboost.errors import InputError
from secureboost.party.config import Grant, checked_name
from secureboost.party.folder import PartyFolder
from secureboost.party.trust import anchors
from secureboost.passive.catalog import database_table
from secureboost.passive.ledger import Ledger, name_mark
from secureboost.passive.policy import QUOTAS


def grant_table(
    folder: PartyFolder,
    name: str,
    file: Path,
    id_columns: Sequence[str],
    peer: str,
    *,
    columns: Sequence[str] | None = None,
    publish_names: bool = False,
    reasons: Mapping[str, str] | None = None,
    opted_out: Path | None = None,
    encoding: str | None = None,
    database_env: str | None = None,
    refresh_seconds: float | None = None,
    terms: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    """Offer a table to a peer. Settings that are not named stay as they were. Returns the aliases."""
    checked_name(name, "data set")
    for party in peer, *(terms or {}).get("beside", ()):
        anchors(folder, party)
    known = folder.config.datasets.get(name)
    read_as = encoding or (known and known.encoding) or "utf-8"
    if database_env:
        source, table = str(file), database_table(database_env, str(file), list(id_columns))
    else:
        source, table = str(file.absolute()), read_table(file, id_columns, read_as)
    earlier = known.shared[peer].columns if known and peer in known.shared else None
    chosen = list(dict.fromkeys(map(table.resolve, columns or earlier or table.columns)))
    if not chosen or set(chosen) & set(table.id_columns):
        raise InputError(f"{file}: share at least one column, and not the id.")
    # A fault in the file is shown to its owner now; a peer would only hear that there is one.
    len(table.ids)
    for column in chosen:
        table.is_text(column)
    if opted_out:
        read_id_list(opted_out, id_columns, read_as)
    with folder.editing() as config:
        dataset = config.setdefault("datasets", {}).setdefault(name, {})
        given = {
            "encoding": encoding,
            "opted_out": opted_out and str(opted_out.absolute()),
            "database_env": database_env,
            "refresh_seconds": refresh_seconds,
        }
        dataset.pop("database_env", None)
        dataset.update(file=source, id=list(table.id_columns))
        dataset.update({key: value for key, value in given.items() if value})
        dataset.setdefault("aliases", {}).update(_aliases(known.aliases if known else {}, chosen))
        # Defaults are written out, so that the operator sees every term and an upgrade changes none.
        grant = dataset.setdefault("shared", {}).setdefault(
            peer, Grant(columns=[]).model_dump(exclude_none=True)
        )
        grant["publish_names"] = publish_names or grant.get("publish_names", False)
        grant.update(terms or {}, columns=chosen)
        for column, text in (reasons or {}).items():
            grant.setdefault("reasons", {})[resolve(column, chosen, f"The shared part of {file}")] = text
    folder.log("share", peer=peer, dataset=name, columns=len(chosen))
    return folder.config.datasets[name].offered(grant_of(folder, name, peer))


def _aliases(known: Mapping[str, str], columns: Sequence[str]) -> dict[str, str]:
    """A column keeps its alias for good, and an alias is never given to a second column."""
    taken = set(known.values())
    fresh = (alias for number in itertools.count(len(known) + 1) if (alias := f"f{number}") not in taken)
    return {column: known.get(column) or next(fresh) for column in columns}


def withdraw_table(folder: PartyFolder, name: str, peer: str | None) -> list[str]:
    """Withdraw a data set from one peer or from all. Returns the peers that lost it."""
    peers = [peer] if peer else list(_grants(folder, name))
    for each in peers:
        grant_of(folder, name, each)
    with folder.editing() as config:
        for each in peers:
            del config["datasets"][name]["shared"][each]
    for each in peers:
        folder.log("unshare", peer=each, dataset=name)
    return peers


def set_terms(folder: PartyFolder, name: str, peer: str, terms: Mapping[str, Any], top_up: float = 0) -> None:
    limit = grant_of(folder, name, peer).disclosure_limit
    changes = {"disclosure_limit": round(limit + top_up, 12), **terms} if top_up else terms
    with folder.editing() as config:
        config["datasets"][name]["shared"][peer].update(changes)
    folder.log("policy", peer=peer, dataset=name, changed=sorted(changes))


def grant_of(folder: PartyFolder, name: str, peer: str) -> Grant:
    grant = _grants(folder, name).get(peer)
    if grant is None:
        raise InputError(f"{name} is not shared with {peer}; `secureboost policy` lists what is.")
    return grant


def _grants(folder: PartyFolder, name: str) -> dict[str, Grant]:
    if name not in folder.config.datasets:
        raise InputError(
            f"There is no data set {name} (known: {', '.join(folder.config.datasets) or 'none'})."
        )
    return folder.config.datasets[name].shared


class GrantStatus(NamedTuple):
    """`spent` is by the term that limits it."""

    dataset: str
    peer: str
    terms: dict[str, Any]
    spent: dict[str, float]


def grant_statuses(folder: PartyFolder, name: str | None, peer: str | None) -> list[GrantStatus]:
    grants = [
        (dataset, each, grant)
        for dataset in ([name] if name else folder.config.datasets)
        for each, grant in _grants(folder, dataset).items()
        if peer in (None, each)
    ]
    with closing(Ledger(folder.path)) as ledger:
        return [
            GrantStatus(
                dataset,
                each,
                grant.model_dump(mode="json", exclude_none=True),
                dict(zip(QUOTAS, ledger.spent(each, name_mark(dataset)), strict=True)),
            )
            for dataset, each, grant in grants
        ]
