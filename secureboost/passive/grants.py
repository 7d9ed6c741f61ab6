"""The passive operator's decisions: what to offer, on what terms, and what to take back."""

import codecs
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from secureboost.data import Table, read_table
from secureboost.data.cells import fold
from secureboost.data.names import resolve
from secureboost.errors import InputError
from secureboost.party.config import Config, Dataset, Grant, OptOutList, checked_name, withdraw_grant
from secureboost.party.folder import PartyFolder
from secureboost.party.trust import anchors
from secureboost.passive.bounds import year_so_far
from secureboost.passive.catalog import database_table, read_dataset, read_lists, withheld_rows
from secureboost.passive.consent import Matcher, Objectors
from secureboost.passive.ledger import Ledger, name_mark
from secureboost.passive.parts import PartStore
from secureboost.passive.policy import QUOTAS
from secureboost.passive.refresh import Refresh, record_lists
from secureboost.protocol.binned_rows import default_features, unreadable
from secureboost.storage import reading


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
    accept: bool = False,
    say: Callable[[str], None] = lambda _: None,
    terms: Mapping[str, Any] | None = None,
    faults: dict[str, InputError] | None = None,
) -> dict[str, str]:
    """Offer a table to a peer. Settings that are not named stay as they were. Returns the aliases.

    A column that cannot be read is refused, unless there is `faults` to note it in.
    """
    checked_name(name, "data set")
    for party in peer, *(terms or {}).get("beside", ()):
        anchors(folder, party)
    known, terms = folder.config.datasets.get(name), dict(terms or {})
    read_as = encoding or (known and known.encoding) or "utf-8"
    if database_env:
        source, table = str(file), database_table(database_env, str(file), list(id_columns))
    else:
        source, table = str(file.absolute()), read_table(file, id_columns, read_as)
    given = {"encoding": encoding, "database_env": database_env, "refresh_seconds": refresh_seconds}
    origin = {"file": source, "id": list(table.id_columns)} | {
        key: each for key, each in given.items() if each
    }
    others = {each: grant for each, grant in known.shared.items() if each != peer} if known else {}
    if known and others:
        _check_same_source(folder, name, Dataset.model_validate(origin), list(others))
    start = _starting_grant(known, peer, table)
    if terms.get("purposes") == ["explain"]:
        # Alone it would allow nothing, since explanations come with scores.
        terms["purposes"] = list(dict.fromkeys([*start.purposes, "explain"]))
    columns = _named_columns(terms) if columns is None else columns
    chosen = list(dict.fromkeys(map(table.resolve, start.columns if columns is None else columns)))
    if set(chosen) & set(table.id_columns):
        raise InputError(f"{file}: the id cannot be shared as a column. Take it out of --columns.")
    # A fault in the file is shown to its owner now; a peer would only hear that there is one.
    len(table.ids)
    for column, fault in unreadable(table, chosen, PartStore(folder, peer).features).items():
        if faults is None:
            raise fault
        faults[column] = fault
    theirs = [column for grant in others.values() for column in known.offered(grant)] if known else []
    _check_not_awaited(name, others, set(chosen).difference(known.aliases if known else ()))
    refresh = Refresh(
        folder, name, table, list(dict.fromkeys(chosen + theirs)), None if database_env else file
    )
    if known and not accept:
        refresh.check("add --accept")
    with folder.editing() as config:
        dataset = config.setdefault("datasets", {}).setdefault(name, {})
        if listed := dataset.pop("opted_out", None):
            # The list keeps the id columns and encoding that it has, whatever becomes of the table's.
            _add_list(folder, config, name, str(listed), list(dataset["id"]), dataset.get("encoding"))
        if not others:
            dataset.pop("database_env", None)
            dataset.update(origin)
        if opted_out:
            list_encoding = encoding or dataset.get("encoding")
            _add_list(folder, config, name, str(opted_out.absolute()), table.id_columns, list_encoding)
        dataset.setdefault("aliases", {}).update(_aliases(known.aliases if known else {}, chosen))
        dataset.get("withdrawn", {}).pop(peer, None)
        # Defaults are written out, so that the operator sees every term and an upgrade changes none.
        grant = dataset.setdefault("shared", {}).setdefault(peer, start.model_dump(exclude_none=True))
        grant["publish_names"] = publish_names or grant.get("publish_names", False)
        grant.update(terms, columns=chosen)
        for column, text in (reasons or {}).items():
            grant.setdefault("reasons", {})[resolve(column, chosen, f"The shared part of {file}")] = text
        with reading(folder.config_file):
            edited = Config.model_validate(config.unwrap())  # type: ignore[attr-defined]
        lists = read_lists(folder, edited, "utf-8")
        matches = _describe_matches(edited, name, table, lists)
    refresh.record()
    record_lists(folder, lists)
    folder.log("share", peer=peer, dataset=name, columns=len(chosen))
    for line in matches:
        say(line)
    if known and peer in known.withdrawn:
        say(f"The limits that {peer} had on {name} before it was withdrawn still hold, unless named anew.")
    return folder.config.datasets[name].offered(grant_of(folder, name, peer))


def _named_columns(terms: Mapping[str, object]) -> list[str] | None:
    if not isinstance(columns := terms.get("columns"), list | None):
        raise InputError("""Write the columns as a list, as in --set 'columns=["plan"]'.""")
    return None if columns is None else list(map(str, columns))


def _starting_grant(known: Dataset | None, peer: str, table: Table) -> Grant:
    """The terms that hold unless they are named."""
    if known and peer in known.shared:
        return known.shared[peer]
    if known and peer in known.withdrawn:
        return known.withdrawn[peer].within_defaults()
    if known and known.aliases and not (known.shared or known.withdrawn):
        # The grant was deleted and not kept, so only the aliases show which columns it had.
        return Grant.new(list(known.aliases))
    return Grant.new(default_features(table, table.columns))


def _check_same_source(folder: PartyFolder, name: str, new: Dataset, others: Sequence[str]) -> None:
    def source(dataset: Dataset) -> object:
        in_database = dataset.database_env, dataset.file
        return in_database if dataset.database_env else (folder.path / dataset.file).resolve()

    old, named = folder.config.datasets[name], new.model_fields_set
    encodings = {codecs.lookup(each or "utf-8").name for each in (old.encoding, new.encoding or old.encoding)}
    for what, differs in (
        ("file or database table", source(old) != source(new)),
        ("id", list(map(fold, old.id)) != list(map(fold, new.id))),
        ("encoding", len(encodings) > 1),
        ("--refresh-seconds", "refresh_seconds" in named and old.refresh_seconds != new.refresh_seconds),
    ):
        if differs:
            raise InputError(
                f"{name} is already shared with {', '.join(others)}, with another {what}, and this would "
                "change it for them too. Choose another name. To change it for every peer, edit "
                f"[datasets.{name}] in party.toml."
            )


def _check_not_awaited(name: str, others: Mapping[str, Grant], unaliased: set[str]) -> None:
    """A column that a grant names is on offer from the moment that it has an alias."""
    for peer, grant in others.items():
        if awaited := sorted(unaliased.intersection(grant.columns)):
            raise InputError(
                f"This would also offer {', '.join(awaited)} to {peer}, whose grant on {name} names but does "
                f"not yet offer it. First run `secureboost share --with {peer}` and name its --columns."
            )


def _add_list(
    folder: PartyFolder,
    config: dict[str, Any],
    name: str,
    file: str,
    id_columns: Sequence[str],
    encoding: str | None,
) -> None:
    """A list never replaces another, whose people would then be used."""
    entry = OptOutList(file=file, id=list(id_columns), encoding=encoding, dataset=name)
    entries = config.setdefault("opted_out", tomlkit.aot())
    for old in entries:
        same_file = (folder.path / old["file"]).resolve() == (folder.path / file).resolve()
        if same_file and old["id"] == entry.id and old.get("dataset") == name:
            old.update(entry.model_dump(exclude_none=True))
            return
    entries.append(entry.model_dump(exclude_none=True))


def _describe_matches(config: Config, name: str, table: Table, lists: Sequence[Objectors]) -> list[str]:
    """A sentence for each opt-out list. One that cannot be used is refused."""
    matcher, lines = Matcher(table), []
    for each in lists:
        rows = withheld_rows(config, name, matcher, [each]).sum()
        lines.append(
            f"{each.entry.file} lists {len(each):,} ids that opted out. They match {rows:,} of "
            f"the {table.rows:,} rows of {name}, which no peer gets."
        )
    return lines


def accept_table(folder: PartyFolder, name: str, encoding: str) -> list[str]:
    """Make the source, as it is now, the last good table. Returns what looked broken in it."""
    _grants(folder, name)
    table, refresh = read_dataset(folder, name, encoding)
    breaks = []
    # A damaged summary is replaced.
    with suppress(InputError):
        breaks = refresh.breaks()
    refresh.record()
    folder.log("accept", dataset=name, rows=table.rows)
    return breaks


def accept_lists(folder: PartyFolder, encoding: str) -> dict[str, int]:
    """Take the opt-out lists as they are now, however short. Returns their sizes."""
    lists = [Objectors.read(folder.path, entry, encoding) for entry in folder.config.opt_out_lists]
    record_lists(folder, lists)
    folder.log("accept", lists=len(lists), ids=sum(map(len, lists)))
    return {each.entry.file: len(each) for each in lists}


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
            withdraw_grant(config["datasets"][name], each)
    for each in peers:
        folder.log("unshare", peer=each, dataset=name)
    return peers


def set_terms(folder: PartyFolder, name: str, peer: str, terms: Mapping[str, Any], top_up: float = 0) -> None:
    limit = grant_of(folder, name, peer).disclosure_limit
    changes = {"disclosure_limit": round(limit + top_up, 12), **terms} if top_up else terms
    aliases = folder.config.datasets[name].aliases
    if unknown := [column for column in _named_columns(terms) or () if column not in aliases]:
        raise InputError(
            f"{', '.join(unknown)} has never been shared from {name}. Add it with `share --columns`."
        )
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
    """`spent` is by the term that limits it. For a term on each person, it is anyone's highest count."""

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
                dict(zip(QUOTAS, ledger.spent(each, name_mark(dataset)), strict=True))
                | year_so_far(ledger, each),
            )
            for dataset, each, grant in grants
        ]
