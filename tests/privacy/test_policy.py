"""Each term of a grant refuses what it should, says which setting to change, and lets the rest through."""

import itertools
import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from cryptography import x509

from secureboost.cli.output import Terminal
from secureboost.errors import InputError, RefusedError, SecureBoostError
from secureboost.party.folder import PartyFolder
from secureboost.passive.policy import Caller, Permit
from secureboost.passive.service import _offer
from tests.parties import BLIND, cli, make_frames
from tests.privacy.recorded import SMALL, RecordedParties, kind_of

pytestmark = pytest.mark.usefixtures("same_key")
ACTIVE, PASSIVE = make_frames(100, overlap=1)
ROOMY = [BLIND, "disclosure_limit=100"]
_NUMBERS = itertools.count()


@pytest.fixture
def dataset(parties):
    """A table of its own for each test, on the default terms but for the mode and its disclosure limit."""
    number = next(_NUMBERS)
    parties.share("telco", f"table{number}", PASSIVE.assign(p1c2=number), terms=ROOMY)
    return f"table{number}"


def set_term(parties, dataset, *terms):
    return cli("policy", parties.root / "telco", dataset, "--with=bank", *(f"--set={each}" for each in terms))


def refused_naming(setting, dataset):
    return pytest.raises(RefusedError, match=rf"change {setting} under \[datasets\.{dataset}\.shared\.bank\]")


def no_id_was_touched(parties):
    return "blob" not in {kind_of(message) for message, _ in parties.last()}


TODAY = datetime.now(UTC).date()
# The setting, a value that forbids the run, one that allows it, and the run's options.
TERMS = [
    ("purposes", '["predict"]', '["train"]', []),
    ("until", TODAY - timedelta(1), TODAY + timedelta(1), []),
    ("modes", None, '["classic"]', ["--mode=classic"]),
    ("modes", None, '["rl"]', ["--mode=rl"]),
    ("modes", '["classic"]', '["blind"]', []),
    ("min_key_bits", 3072, 2048, []),
    ("max_trees", None, 1001, ["--n-estimators=1001", "--max-depth=1"]),
    ("max_trees", 24, 25, []),
    ("max_depth", None, 9, ["--max-depth=9", "--n-estimators=1"]),
    ("max_bins", None, 65, ["--max-bin=65"]),
    ("max_ids", 99, 100, []),
    ("disclosure_limit", 1.99, 2, []),
]


@pytest.mark.parametrize(("setting", "strict", "lenient", "options"), TERMS)
def test_a_term_refuses_a_run_before_any_id_is_used(parties, dataset, setting, strict, lenient, options):
    if strict:
        set_term(parties, dataset, f"{setting}={strict}")
    with refused_naming(setting, dataset):
        parties.train(ACTIVE, dataset, "refused", *options)
    assert no_id_was_touched(parties)
    assert setting in parties.log("telco", "refuse")[-1]["reason"]
    set_term(parties, dataset, f"{setting}={lenient}")
    assert parties.train(ACTIVE, dataset, "refused", *options, "--dry-run").json["costs"]


def test_names_and_reasons_published_to_one_peer_stay_hidden_from_the_others(tmp_path):
    telco, file = tmp_path / "telco", tmp_path / "table.csv"
    PASSIVE.to_csv(file, index=False)
    cli("init", telco, "--name=telco")
    published = ["--publish-names", "--reason=p1c0=Late bills"]
    for peer, options in ("earlier", []), ("friend", published), ("later", []), ("friend", []):
        if not (tmp_path / peer).exists():
            cli("init", tmp_path / peer, f"--name={peer}")
            cli("trust", telco, tmp_path / peer / "identity.pem")
        cli("share", telco, "table", file, "--id=id", f"--with={peer}", *options)

    def offered(peer):
        chain = x509.load_pem_x509_certificates((tmp_path / peer / "identity.pem").read_bytes())
        offer = _offer(Permit(Caller(PartyFolder(telco), chain), "table"))
        return [f"{column.alias} {column.reason}".strip() for column in offer.columns]

    assert offered("friend") == ["p1c0 Late bills", "p1c1", "p1c2"]
    assert offered("earlier") == offered("later") == ["f1", "f2", "f3"]


def test_each_class_counts_as_a_tree(parties, dataset):
    set_term(parties, dataset, "max_trees=74")
    with pytest.raises(RefusedError, match="asks for 75 trees"):
        parties.train(ACTIVE.assign(y=ACTIVE.index % 3), dataset, "classes")


def test_only_the_named_columns_are_offered_even_after_a_refresh(parties, dataset):
    parties.share("telco", dataset, PASSIVE, "--columns=p1c0,p1c2", terms=ROOMY)
    parties.share("telco", dataset, PASSIVE.assign(newer=1), terms=ROOMY)
    parties.train(ACTIVE, dataset, "columns", *SMALL)
    assert [each.alias for each in parties.last().bodies("features")[0].features] == ["f1", "f3"]
    assert parties.predict(ACTIVE, "columns")["prediction"].notna().all()
    parties.share("telco", dataset, PASSIVE, "--columns=p1c0", terms=ROOMY)
    with refused_naming("columns", dataset):
        parties.predict(ACTIVE, "columns")


def test_prediction_obeys_purpose_mode_and_expiry(parties, dataset):
    parties.train(ACTIVE, dataset, "used", *SMALL)
    with refused_naming("modes", dataset):
        parties.predict(ACTIVE, "used", "--mode=classic")
    for setting, option in ("purposes", "--for=train"), ("until", "--until=2020-01-01"):
        assert len(parties.predict(ACTIVE, "used")) == 100
        parties.share("telco", dataset, PASSIVE, option, terms=[])
        with refused_naming(setting, dataset):
            parties.predict(ACTIVE, "used")
        set_term(parties, dataset, 'purposes=["predict"]')


def test_ids_that_opted_out_are_absent_from_the_next_call(parties, dataset):
    def opt_out(ids):
        return parties.write("objections", pd.DataFrame({"id": ids}))

    parties.share("telco", dataset, PASSIVE, f"--opted-out={opt_out([])}", terms=ROOMY)
    assert parties.train(ACTIVE, dataset, "opted", *SMALL).json["rows"] == 100
    before, gone = parties.predict(ACTIVE, "opted"), sorted(ACTIVE["id"][:7])
    opt_out([*gone, gone[0], "a stranger"])
    after = parties.predict(ACTIVE, "opted")
    assert sorted(after["id"][after["prediction"].isna()]) == gone
    assert after[7:].equals(before[7:])
    assert parties.train(ACTIVE, dataset, "opted", *SMALL).json["rows"] == 93

    (parties.root / "objections.csv").unlink()
    with pytest.raises(RefusedError, match="a fault of its own"):
        parties.predict(ACTIVE, "opted")
    # The list holds for the other tests' tables too.
    opt_out([])


def test_a_revoked_model_is_refused_and_others_are_not(parties, dataset):
    for model in "kept", "withdrawn":
        parties.train(ACTIVE, dataset, model, *SMALL)
    cli("revoke", parties.root / "telco", "withdrawn", "--with=bank")
    with pytest.raises(RefusedError, match="revoked"):
        parties.predict(ACTIVE, "withdrawn")
    with pytest.raises(RefusedError, match="revoked"):
        parties.train(ACTIVE, dataset, "more", *SMALL, "--continue-from=withdrawn")
    assert parties.predict(ACTIVE, "kept")["prediction"].notna().all()
    with pytest.raises(InputError, match="no model or run"):
        cli("revoke", parties.root / "telco", "unheard-of", "--with=bank")


def test_unshare_stops_a_run_under_way_and_looks_like_no_such_table(parties, dataset, monkeypatch):
    def unshare_after_a_round(_, done, total, metrics):
        if done == 1:
            cli("unshare", parties.root / "telco", dataset)

    monkeypatch.setattr(Terminal, "round_done", unshare_after_a_round)
    with pytest.raises(RefusedError) as withdrawn:
        parties.train(ACTIVE, dataset, "stopped", "--n-estimators=3", "--max-depth=1", "--max-bin=4")
    assert [len(replies) > 0 for _, replies in parties.last().sums()] == [True, False]
    with pytest.raises(RefusedError) as unknown:
        parties.train(ACTIVE, "unheard-of", "stopped")
    assert str(unknown.value).replace("unheard-of", dataset) in str(withdrawn.value)


def test_a_grant_is_for_one_peer_and_untrust_ends_it(tmp_path):
    with RecordedParties(tmp_path) as parties:
        telco, rival = tmp_path / "telco", tmp_path / "rival"
        parties.share("telco", "table", PASSIVE, terms=ROOMY)
        cli("init", rival, "--name=rival")
        cli("trust", rival, telco / "identity.pem", "--address", parties.address)

        def align(caller):
            return cli("align", caller, parties.write("ids", ACTIVE), "--id=id", "--peer=telco:table")

        with pytest.raises(SecureBoostError, match="no connection to telco"):
            align(rival)
        cli("trust", telco, rival / "identity.pem")
        with pytest.raises(RefusedError, match="shares no data set"):
            align(rival)
        align(parties.bank)
        cli("untrust", telco, "bank")
        with pytest.raises(SecureBoostError, match="no connection to telco"):
            align(parties.bank)
        cli("trust", telco, parties.bank / "identity.pem", "--name=bank")
        with pytest.raises(RefusedError, match="shares no data set"):
            align(parties.bank)


def test_both_logs_only_grow_and_count_rows_without_naming_any(parties, dataset):
    logs = {name: parties.root / name / "log.jsonl" for name in ("bank", "telco")}
    before = {name: log.read_text() for name, log in logs.items()}
    parties.train(pd.concat([ACTIVE[:90], ACTIVE[:5].assign(id=list("abcde"))]), dataset, "counted", *SMALL)
    parties.predict(ACTIVE[:30], "counted")
    for name, peer in ("bank", "telco"), ("telco", "bank"):
        text = logs[name].read_text()
        assert text.startswith(before[name])
        entries = [each for each in map(json.loads, text[len(before[name]) :].splitlines()) if "task" in each]
        facts = [
            (each["peer"], each["model"][:7], each["rows_asked"], each["rows_matched"]) for each in entries
        ]
        assert facts == [(peer, "counted", 95, 90), (peer, "counted", 30, 30)]
        assert not any(f'"{each}"' in text for each in ACTIVE["id"])


@pytest.mark.parametrize(
    "term",
    ["max_depht=3", "max_depth=0", 'modes=["open"]', "disclosure_limit=nan", f"max_ids={2**64}", "until"],
)
def test_a_mistyped_term_changes_nothing(parties, dataset, term):
    settings = parties.root / "telco" / "party.toml"
    before = settings.read_text()
    with pytest.raises(InputError, match=term.partition("=")[0]):
        set_term(parties, dataset, term)
    assert settings.read_text() == before
