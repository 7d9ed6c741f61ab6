"""The verbs that work on stored models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secureboost.cli.arguments import (
    Folder,
    Json,
    ModelName,
    check_json_output,
    check_table_output,
    expand_options,
)
from secureboost.cli.output import records, records_text, say, show
from secureboost.errors import InputError
from secureboost.options import ScoreScale


def models_command(
    folder: Folder,
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="NAME or NAME@3, to show it. Default: list them all.")
    ] = None,
    current: Annotated[bool, Option("--make-current", help="Let NAME mean this version.")] = False,
    remove: Annotated[
        bool, Option("--delete", help="Delete it on all parties. NAME@all is every version.")
    ] = False,
    here_only: Annotated[bool, Option("--here-only", help="Delete without telling the peers.")] = False,
    peer: Annotated[
        str | None,
        Option(
            "--with",
            metavar="PEER",
            help="Show this party's part of that peer's model, or delete a damaged one.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List, show or delete models, or choose the current version."""
    from secureboost.active.models.store import ModelStore, delete, list_models, make_current
    from secureboost.cli.summaries import model_summary
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.holdings import column_use, delete_damaged, holdings

    party = PartyFolder.open(folder)
    if current + bool(remove or peer) > bool(model) or here_only > (remove and not peer):
        raise InputError(
            "Name a model, and then one of --make-current, --delete [--here-only] and --with [--delete]."
        )
    if not model:
        own, held = list_models(party), holdings(party)
        text = records_text(own, held) or "There are no models here."
        show(as_json, {"models": records(own), "shares": records(held)}, text)
    elif peer and remove:
        runs = delete_damaged(party, peer, model)
        show(as_json, {"deleted": runs}, f"Deleted the damaged part of {', '.join(runs)}.")
    elif peer:
        columns = column_use(party, peer, model)
        show(as_json, {"columns": records(columns)}, records_text(columns))
    elif remove:
        deleted, doubts = delete(party, model, here_only=here_only)
        show(as_json, {"deleted": deleted}, f"Deleted {', '.join(deleted)}.")
        if doubts:
            say(f"Peers may still hold parts, since the run of {', '.join(doubts)} can no longer be told.")
        store, name = ModelStore(party), model.partition("@")[0]
        for version in store.versions(name):
            if store.is_current(name, version):
                say(f"{name} means {name}@{version}.")
    elif current:
        chosen = make_current(party, model)
        show(as_json, {"current": str(chosen)}, f"{chosen.name} means {chosen}, until it is trained again.")
    else:
        show(as_json, *model_summary(ModelStore(party).load(model), party.config.name))


@expand_options
def curves_command(
    folder: Folder,
    scale: ScoreScale,
    name: Annotated[str | None, Option("--model", metavar="NAME", help="An additive model.")] = None,
    peer: Annotated[
        str | None, Option("--for", metavar="PEER", help="Write that peer's curves to --out, for it to read.")
    ] = None,
    handed: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Read what the active party wrote with --for.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write. Default: show them.")] = None,
    as_json: Json = False,
) -> None:
    """Read an additive model's curves for this party's features."""
    from secureboost.active.models.store import ModelStore
    from secureboost.active.scoring.curves import hand_curves, own_points
    from secureboost.data import write_table
    from secureboost.party.folder import PartyFolder
    from secureboost.party.outputs import table_kind
    from secureboost.passive.holdings import handed_curves
    from secureboost.protocol.handover import CurvePoint

    party = PartyFolder.open(folder)
    if name and peer and out and not handed:
        check_json_output(out)
        hand_curves(party, ModelStore(party).load(name), peer, scale, out)
        return say(f"{out} shows {peer} how each of its features moves the score. Nothing has been sent.")
    check_table_output(out, handed, kind=table_kind("a table of curves", CurvePoint._fields))
    if name and not (peer or handed):
        points = own_points(party, ModelStore(party).load(name), (), scale)
    elif handed and not (peer or name):
        points = handed_curves(party, handed)
    else:
        raise InputError("Give --model NAME, or --model NAME --for PEER --out FILE, or --from FILE.")
    if out:
        columns = {column: [getattr(point, column) for point in points] for column in CurvePoint._fields}
        return write_table(out, columns)
    return show(as_json, {"curves": records(points)}, records_text(points) or "No tree uses these features.")


def handover_command(
    folder: Folder,
    model: Annotated[str, Argument(metavar="MODEL", help="A model's name, or one run's id.")],
    peer: Annotated[str, Option("--with", metavar="PEER", help="The active party that trained it.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the part: a .json file.")],
) -> None:
    """Give up this party's part of a model, for an export (passive party)."""
    from secureboost.party.folder import PartyFolder
    from secureboost.passive.holdings import hand_over

    check_json_output(out)
    handed = hand_over(PartyFolder.open(folder), peer, model, out)
    say(f"{out} holds your column names, bin edges, categories and splits.")
    if handed.trees is not None:
        say(
            f"It also holds your secret shares. With the file of every passive party, {peer} can read each "
            "node's weight, cover and gain, and so work out much about your columns from the scores that it "
            "has of people."
        )
    say(f"Nothing has been sent. Once {peer} has it, revoking the model cannot stop its use.")


def export_command(
    folder: Folder,
    name: ModelName,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the model: a .json file.")],
    parts: Annotated[
        list[Path] | None, Option("--share", metavar="FILE", help="What a peer handed over; one for each.")
    ] = None,
) -> None:
    """Merge all parties' parts into an XGBoost model file (active party)."""
    from secureboost.api.party import Party

    check_json_output(out)
    Party.open(folder).export(name, parts or (), out)
    say(f"Load it with xgboost.Booster(model_file={str(out)!r}).")
