"""A passive party's wishes hold: opt-outs, the bounds of each grant, and the least size of a screened bin."""

import shutil
import tomllib
from functools import partial

import numpy as np
import pandas as pd
import pytest

from secureboost.active.connection import PeerData
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.online import make_query, open_session
from secureboost.cli.output import Terminal
from secureboost.errors import InputError, RefusedError
from secureboost.party.folder import PartyFolder
from tests.parties import OPEN_TERMS, Parties, cli, make_frames

ACTIVE, PASSIVE = (frame.sort_values("id", ignore_index=True) for frame in make_frames(120, overlap=1))
GONE = list(ACTIVE.id[5:15])
QUICK = "--mode=classic", "--max-depth=1", "--max-bin=4"
TERMS = [f"--set={term}" for term in OPEN_TERMS]


class Telco:
    """The passive operator's commands."""

    def __init__(self, root):
        self.root, self.folder = root, root / "telco"
        self.table = self.write("table", PASSIVE)

    def write(self, name, frame):
        frame.to_csv(draft := self.root / "draft", index=False)
        return draft.replace(self.root / f"{name}.csv")

    def opt_out(self, ids, name="objections"):
        return f"--opted-out={self.write(name, pd.DataFrame({'id': ids}))}"

    def share(self, *options, name="d", file=None, peer="bank", key=("id",)):
        ids = [f"--id={column}" for column in key]
        return cli("share", self.folder, name, file or self.table, *ids, f"--with={peer}", *options)

    def terms(self, peer="bank"):
        return cli("policy", self.folder, "d", f"--with={peer}", "--json").json["grants"][0]["terms"]

    @property
    def settings(self):
        return (self.folder / "party.toml").read_text()

    def edit(self, old, new):
        assert old in self.settings
        (self.folder / "party.toml").write_text(self.settings.replace(old, new, 1))


@pytest.fixture
def telco(tmp_path):
    for name in "telco", "bank", "rival":
        cli("init", tmp_path / name, f"--name={name}")
    for name in "bank", "rival":
        cli("trust", tmp_path / "telco", tmp_path / name / "identity.pem")
    return Telco(tmp_path)


@pytest.fixture
def served(tmp_path):
    with Parties(tmp_path) as parties:
        yield parties, Telco(tmp_path)


def absent(parties, dataset="d", frame=ACTIVE, key=("id",)):
    """The rows of the frame that the peer treats as not held."""
    out, ids = parties.root / "common.csv", [f"--id={column}" for column in key]
    out.unlink(missing_ok=True)
    cli("align", parties.bank, parties.write("asked", frame), *ids, f"--peer=telco:{dataset}", f"--out={out}")
    return sorted(set(frame[key[0]]) - set(pd.read_csv(out, dtype=str)[key[0]]))


def test_share_says_how_many_match(telco):
    said = telco.share(telco.opt_out([*GONE, GONE[0], "999999"])).stderr
    assert "11 ids" in said and "10 of the 120 rows" in said


NUMBERS = range(1000, 1120)
RESPELLED = {
    "leading zeros": ("{:06d}", "{}"),
    "zeros added": ("{}", "{:08d}"),
    "letter case": ("AB{}x", "ab{}X"),
    "punctuation": ("12-{}", "12{}"),
    "prefix lost": ("C{}", "{}"),
    "prefix added": ("{}", "cust-{}"),
    "decimals": ("{}", "{}.0"),
    "rounded": ("99000000000000{}", "9.90000E+17"),
    "another column": ("{}", "someone@example.com"),
}


@pytest.mark.parametrize(("ours", "listed"), RESPELLED.values(), ids=RESPELLED)
def test_a_list_written_unlike_the_table_is_refused(telco, ours, listed):
    telco.write("table", PASSIVE.assign(id=list(map(ours.format, NUMBERS))))
    before = telco.settings
    with pytest.raises(InputError, match=r"objections\.csv"):
        telco.share(telco.opt_out(list(map(listed.format, NUMBERS[:20]))))
    assert telco.settings == before
    # People who are not in the table are no fault.
    assert "0 of the 120" in telco.share(telco.opt_out(list(map(ours.format, range(99990, 99999))))).stderr


def test_one_respelled_id_among_good_ones_is_refused(telco):
    with pytest.raises(InputError, match="'000077'"):
        telco.share(telco.opt_out([*GONE, "77"]))


def test_a_list_that_loses_its_zeros_later_stops_the_service_until_mended(served):
    parties, telco = served
    telco.share(telco.opt_out(GONE))
    assert absent(parties) == GONE
    telco.opt_out(list(map(int, GONE)))
    with pytest.raises(RefusedError) as refused:
        absent(parties)
    assert GONE[0] not in str(refused.value)
    telco.opt_out(GONE[1:])
    assert absent(parties) == GONE[1:]


def test_a_half_written_list_puts_nobody_back_on_offer_until_it_is_accepted(served):
    parties, telco = served
    telco.share(telco.opt_out(ACTIVE.id[:40]))
    telco.opt_out(GONE)
    with pytest.raises(RefusedError):
        absent(parties)
    with pytest.raises(InputError, match="10 ids, against 40"):
        telco.share("--accept")
    cli("accept", telco.folder, "--opted-out")
    assert absent(parties) == GONE


def test_an_opt_out_holds_under_every_name_and_key(served):
    parties, telco = served
    wide = PASSIVE.assign(phone="p" + PASSIVE.id.str[::-1], month=7)
    telco.write("table", wide)
    telco.share(name="earlier")
    telco.share(telco.opt_out(GONE))
    telco.share(name="copy", file=telco.write("copy", PASSIVE.rename(columns={"id": "no"})), key=["no"])
    telco.share(name="phones", key=["phone"])
    telco.share(name="monthly", key=["id", "month"])
    telco.share(name="bare", file=telco.write("bare", bare := PASSIVE.assign(id=PASSIVE.index.astype(str))))
    assert absent(parties, "earlier") == absent(parties, "copy") == GONE
    assert absent(parties, "phones", wide, ["phone"]) == sorted(wide.phone[5:15])
    assert absent(parties, "monthly", wide, ["id", "month"]) == GONE
    assert absent(parties, "bare", bare) == sorted(bare.id[5:15])
    cli("unshare", telco.folder, "d")
    assert absent(parties, "earlier") == GONE


def test_a_second_list_does_not_replace_the_first(served):
    parties, telco = served
    cli("init", telco.root / "rival", "--name=rival")
    cli("trust", telco.folder, telco.root / "rival/identity.pem")
    telco.share(telco.opt_out(GONE[:4]))
    telco.share(telco.opt_out(GONE[4:], "more"), peer="rival")
    assert absent(parties) == GONE


def test_a_list_under_a_data_set_holds_for_the_others_and_outlives_a_change_of_its_key(served):
    parties, telco = served
    telco.write("table", PASSIVE.assign(phone="p" + PASSIVE.id))
    telco.share("--columns=p1c0")
    telco.share(name="other")
    telco.opt_out(GONE)
    telco.edit("[datasets.d]\n", '[datasets.d]\nopted_out = "../objections.csv"\n')
    assert absent(parties, "other") == GONE
    telco.share(key=["phone"])
    assert absent(parties, "other") == GONE


def test_objectors_are_not_trained_on_or_scored_under_another_name_or_after_a_failed_refresh(served):
    parties, telco = served
    telco.share(telco.opt_out(GONE[1:]), name="first")
    telco.share(*TERMS)
    assert parties.train(ACTIVE, "d", "m", *QUICK, "--n-estimators=1").json["rows"] == 111
    bank = PartyFolder(parties.bank)
    model = ModelStore(bank).load("m")
    with open_session(bank, model, [PeerData("telco", "d")]) as session:

        def scored(ids):
            queries = [make_query(model, [each], {"p0c0": 1, "p0c1": 1}, 1) for each in ids]
            return [answer is not None for answer in session.score(queries)]

        assert scored(GONE[:2]) == [True, False]
        telco.write("table", pd.concat([PASSIVE, PASSIVE]))
        telco.opt_out(GONE)
        assert scored([ACTIVE.id[0], *GONE[:2]]) == [True, False, False]
    scores = parties.predict(ACTIVE, "m")
    assert sorted(scores.id[scores.prediction.isna()]) == GONE


def interrupted(parties, monkeypatch, frame=ACTIVE):
    """Returns the command that trains."""

    def stop(_, done, total, metrics):
        if done == 2:
            raise InterruptedError

    train = partial(parties.train, frame, "d", "m", *QUICK, "--n-estimators=3")
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Terminal, "round_done", stop)
        train()
    return train


@pytest.mark.parametrize("still_in_table", [True, False])
def test_a_run_does_not_resume_once_one_of_its_people_has_opted_out(served, monkeypatch, still_in_table):
    parties, telco = served
    telco.share(telco.opt_out([]), *TERMS)
    train = interrupted(parties, monkeypatch)
    telco.opt_out(GONE[:1])
    if not still_in_table:
        telco.write("table", PASSIVE[PASSIVE.id != GONE[0]])
    with pytest.raises(RefusedError, match="without --resume") as refused:
        train("--resume")
    assert GONE[0] not in str(refused.value)
    assert train().json["rows"] == 119


def test_a_run_resumes_if_only_other_people_have_opted_out(served, monkeypatch):
    parties, telco = served
    telco.share(telco.opt_out(GONE[:1]), *TERMS)
    train = interrupted(parties, monkeypatch, ACTIVE[ACTIVE.id != GONE[1]])
    telco.opt_out(GONE[:2])
    assert train("--resume").json["rows"] == 118


@pytest.mark.parametrize("change", ["objection", "table"])
def test_a_draft_without_ids_does_not_resume_if_it_may_hold_an_objector(tmp_path, change):
    from tests.released.test_format1 import RESULTS, read, released

    with released(tmp_path):
        phones, listed = read("telco/phones.csv"), read("telco/objections.csv")
        if change == "table":
            phones[1:].to_csv("telco/phones.csv", index=False)
        else:
            used = phones[~phones.id.isin(listed.id) & phones.id.isin(read("loans.csv").id)]
            pd.concat([listed, used[["id"]][:1]]).to_csv("telco/objections.csv", index=False)
        with pytest.raises(RefusedError, match="without --resume"):
            cli(*RESULTS["unfinished"], "--resume")


@pytest.mark.parametrize("change", ["file", "id", "encoding", "database"])
def test_sharing_with_a_second_peer_cannot_change_what_the_first_gets(telco, change, monkeypatch):
    telco.write("table", PASSIVE.assign(phone="p" + PASSIVE.id))
    telco.share("--columns=p1c0")
    before, share = telco.settings, partial(telco.share, "--columns=p1c0", peer="rival")
    PASSIVE.to_sql("t", url := f"sqlite:///{telco.root}/t.db", index=False)
    monkeypatch.setenv("URL", url)
    with pytest.raises(InputError, match="already shared with bank"):
        {
            "file": partial(share, file=shutil.copy(telco.table, telco.root / "other.csv")),
            "id": partial(share, key=["phone"]),
            "encoding": partial(share, "--encoding=cp1252"),
            "database": partial(share, "--database-env=URL", file="t"),
        }[change]()
    assert telco.settings == before
    (link := telco.root / "link.csv").symlink_to(telco.table)
    share("--encoding=UTF8", file=link, key=["ID"])
    old, new = (tomllib.loads(text)["datasets"]["d"] for text in (before, telco.settings))
    del new["shared"]["rival"]
    assert new == old


@pytest.mark.parametrize("verb", ["unshare", "untrust"])
def test_sharing_again_after_taking_back_widens_nothing(telco, verb):
    strict = "--for=predict", "--until=2098-01-01", "--set=max_depth=2", "--set=min_key_bits=3072"
    telco.share("--columns=p1c1", *strict)
    before = telco.terms()
    telco.share("--publish-names", "--set=max_bins=200", '--set=modes=["blind","classic"]')
    telco.share(peer="rival")
    cli(verb, telco.folder, *(["d", "--with=bank"] if verb == "unshare" else ["bank"]))
    cli("trust", telco.folder, telco.root / "bank/identity.pem", "--name=bank")
    assert not cli("policy", telco.folder, "--with=bank", "--json").json["grants"]
    telco.share()
    assert telco.terms() == before
    telco.share("--columns=p1c0,p1c1")
    assert telco.terms()["columns"] == ["p1c0", "p1c1"]


def test_a_grant_that_was_deleted_outright_is_not_widened_either(telco):
    telco.share("--columns=p1c1")
    (telco.folder / "party.toml").write_text(telco.settings.partition("[datasets.d.shared.bank]")[0])
    telco.share()
    assert telco.terms()["columns"] == ["p1c1"]


def test_columns_named_with_set_are_the_only_ones_shared(telco):
    telco.share('--set=columns=["p1c1"]')
    assert telco.terms()["columns"] == ["p1c1"]


def test_an_alias_given_for_one_peer_opens_no_column_to_another(telco):
    telco.share("--columns=p1c0")
    with pytest.raises(InputError, match="p1c1 has never been shared"):
        cli("policy", telco.folder, "d", "--with=bank", '--set=columns=["p1c0","p1c1"]')
    telco.edit('columns = ["p1c0"]', 'columns = ["p1c0", "p1c1"]')
    with pytest.raises(InputError, match="also offer p1c1 to bank"):
        telco.share(peer="rival")


def test_screening_shows_no_bin_of_fewer_than_ten_people(served):
    parties, telco = served
    rng, rows = np.random.default_rng(0), np.arange(120)
    columns = {
        "spread": rng.normal(size=120),
        "outlier": np.where(rows == 3, 99, rows % 2),
        "one_gap": np.where(rows == 3, np.nan, rows % 3),
        "one_value": np.where(rows == 3, 1, np.nan),
        "one_word": np.where(rows == 3, "rare", ""),
    }
    telco.share(*TERMS, file=telco.write("table", PASSIVE[["id"]].assign(**columns)))
    own = parties.write("own", ACTIVE[["id", "y"]].assign(**columns))
    options = "--id=id", "--label=y", "--peer=telco:d", "--bins", "--max-bin=64", "--json"
    sizes = pd.DataFrame(cli("screen", parties.bank, own, *options).json["bins"]).groupby("feature").rows
    assert sizes.min().min() >= 10
    assert list(sizes.sum()) == [120] * 10
    assert sizes.count()["telco.f1"] >= 10


def test_a_file_of_ids_alone_is_shared_for_alignment(served):
    parties, telco = served
    telco.share(file=telco.write("table", PASSIVE[["id"]][10:]))
    assert absent(parties) == list(ACTIVE.id[:10])
    with pytest.raises(InputError, match="only ids"):
        parties.train(ACTIVE, "d", "m")
    telco.share(file=telco.write("table", PASSIVE))
    assert telco.terms()["columns"] == []


def test_a_key_of_two_columns_against_one_is_named_before_any_id_is_compared(served):
    parties, telco = served
    telco.share(*TERMS)
    monthly = ACTIVE.assign(month=7)
    for task in (
        partial(absent, parties, "d", monthly, ["id", "month"]),
        partial(parties.train, monthly, "d", "m", "--id=month"),
        partial(parties.train, monthly, "d", "m", "--id=month", "--dry-run"),
    ):
        with pytest.raises(InputError, match=r"2 column.* and 1 at telco"):
            task()
    assert cli("policy", telco.folder, "--json").json["grants"][0]["spent"]["max_ids"] == 0
