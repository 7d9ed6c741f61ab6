"""The audit finds each mode's known leaks and no others, and would find those of a broken mode."""

import numpy as np
import pandas as pd
import pytest

from secureboost.crypto.mpc import Arithmetic
from secureboost.crypto.ot import extension, silent
from secureboost.errors import InputError
from tests.parties import cli, make_frames
from tests.privacy.recorded import without_randomness

pytestmark = pytest.mark.usefixtures("same_key", "without_aimed_scores")
ACTIVE, PASSIVE = make_frames(900, widths=(2, 2))
FEW_TREES = ("--n-estimators=4", "--max-bin=8")


def audit(folder, active, passives, *options):
    files = []
    for name, frame in {"active": active, **passives}.items():
        frame.to_csv(path := folder / f"{name}.csv", index=False)
        files.append(f"--{'active' if name == 'active' else 'passive'}={path}")
    return cli("audit", *files, "--id=id", "--label=y", *FEW_TREES, *options)


def gains(found, peer="telco"):
    guesses = {mode: each["peers"][peer]["labels"] for mode, each in found["modes"].items()}
    return {mode: each["all_received"] - each["with_lookup_table"] for mode, each in guesses.items()}


def bins_added(found, mode, peer="telco"):
    guessed = found["modes"][mode]["peers"][peer]["guessed_bins"]
    return guessed["all_received"] - guessed["with_scores"]


def test_each_mode_leaks_what_it_is_known_to(tmp_path):
    unlabelled = ACTIVE.assign(y=ACTIVE["y"].where(ACTIVE.index % 10 > 0))
    found = audit(tmp_path, unlabelled, {"telco": PASSIVE}, "--json").json
    assert found["rows"] == len(unlabelled.dropna(subset="y").merge(PASSIVE, on="id"))
    assert gains(found)["blind"] <= 0.01 and min(gains(found)["classic"], gains(found)["rl"]) > 0.05
    assert gains(found)["sealed"] <= 0.01 and bins_added(found, "sealed") < 0.05
    assert min(bins_added(found, mode) for mode in ("blind", "classic", "rl")) > 0.1
    sealed, blind, classic, rl = found["modes"].values()
    assert sealed["leaf_purity"] == blind["leaf_purity"]
    assert {name: set(each["opened"]) for name, each in sealed["received"].items()} == {
        "active": {"tree shape", "split", "metric", "total gain", "score baseline", "scores"},
        "telco": {"tree shape", "split"},
    }
    assert min(each["bytes_searched"] for each in sealed["received"].values()) > 1e6
    for party, advice in [
        ("telco", "telco can grant the sealed mode"),
        ("telco", "telco should grant the blind, classic or rl mode only if"),
        ("active", "can use the sealed or blind mode"),
        ("active", "should use the classic or rl mode only if"),
    ]:
        assert advice in found["summary"][party]
    assert blind["peers"]["telco"]["labels"]["bytes_a_row"] > 12 * 512
    assert blind["leaf_purity"] == classic["leaf_purity"] != rl["leaf_purity"]
    assert min(blind["leaf_purity"]) > found["base_purity"]
    equations = [each["peers"]["telco"]["bins"]["equations_a_row"] for each in (blind, rl)]
    assert equations == [32 / found["rows"], 24 / found["rows"]]


def without_masks(monkeypatch):
    monkeypatch.setattr(extension, "_fold", lambda streams, sums, bit: sums[:, bit].fill(0))


@pytest.mark.usefixtures("one_row_a_ciphertext")
@pytest.mark.parametrize("break_blind_mode", [without_randomness, without_masks])
def test_the_attack_reads_ciphertexts_and_transfers_once_they_lose_their_randomness(
    tmp_path, break_blind_mode, monkeypatch
):
    break_blind_mode(monkeypatch)
    assert gains(audit(tmp_path, ACTIVE, {"telco": PASSIVE}, "--mode=blind", "--json").json)["blind"] > 0.05


def test_the_attacks_read_sealed_traffic_once_the_choices_lose_their_mask(tmp_path, monkeypatch):
    take = silent.Pool.take

    def take_unmasked(pool, count):
        """Valid OTs still, but each random choice is 0, so the real choice travels as it is."""
        return [(np.zeros_like(blocks), number) for blocks, number in take(pool, count)]

    monkeypatch.setattr(silent.Pool, "take", take_unmasked)
    found = audit(tmp_path, ACTIVE, {"telco": PASSIVE}, "--mode=sealed", "--json").json
    assert bins_added(found, "sealed") > 0.1 and gains(found)["sealed"] > 0.05
    assert all("sealed mode only if" in advice for advice in found["summary"].values())


def test_the_attacks_use_a_value_that_sealed_should_not_open(tmp_path, monkeypatch):
    switch = Arithmetic.switch

    def switch_openly(mpc, owners, bits):
        made = switch(mpc, owners, bits)
        mpc.open(made.apply(mpc.constant(np.ones(bits.shape, int), 2)), None, "sides")
        return made

    monkeypatch.setattr(Arithmetic, "switch", switch_openly)
    found = audit(tmp_path, ACTIVE, {"telco": PASSIVE}, "--mode=sealed", "--json").json
    assert bins_added(found, "sealed") > 0.1 and gains(found)["sealed"] > 0.05


def test_sealed_with_several_peers_classes_and_text(tmp_path):
    active, telco, shop = make_frames(150, widths=(1, 1, 1), regression=True, overlap=1)
    active["y"] = pd.qcut(active["y"], 3, labels=["low", "middle", "high"])
    shop["plan"] = np.resize(list("abcde"), len(shop))
    options = ["--mode=sealed", "--n-estimators=1", "--max-depth=2"]
    said = audit(tmp_path, active, {"telco": telco, "shop": shop}, *options).stdout
    openings = [block.split(" mode")[0] for block in said.split("\n\n")[:3]]
    assert openings == [
        "telco can grant the sealed",
        "shop can grant the sealed",
        "The active party can use the sealed",
    ]
    assert "plan" in said and "least squares" not in said


def test_aimed_scores_are_reported_and_change_the_advice(tmp_path, monkeypatch):
    monkeypatch.undo()
    options = ["--mode=sealed", "--n-estimators=1", "--json"]
    found = audit(tmp_path, ACTIVE[["id", "y"]][:300], {"telco": PASSIVE}, *options).json
    aimed = found["outputs"]["telco"]
    narrow = aimed["attacks"]["one model a column"]
    assert len(aimed["attacks"]) == 3 and narrow["unbounded"] > narrow["bounded"] + 0.1
    assert narrow["adapted"] > aimed["ordinary"] + 0.1
    assert "telco should lower max_scores_per_person" in found["summary"]["telco"]


def test_blind_on_the_lattice(tmp_path):
    found = audit(tmp_path, ACTIVE, {"telco": PASSIVE}, "--mode=blind", "--cipher=lattice", "--json").json
    assert gains(found)["blind"] <= 0.01 and bins_added(found, "blind") > 0.1


def test_several_peers_classes_sampled_columns_and_a_hold_out(tmp_path):
    active, telco, shop = make_frames(150, widths=(1, 2, 2), regression=True, overlap=1)
    active["y"] = pd.qcut(active["y"], [0, 0.5, 0.8, 1], labels=["low", "middle", "high"])
    options = ["--mode=classic", "--colsample-bytree=0.8", "--validation-fraction=0.2", "--json"]
    found = audit(tmp_path, active, {"telco": telco, "shop": shop}, *options).json
    assert found["event"] == "y is low"
    for name, frame in ("telco", telco), ("shop", shop):
        bins = found["modes"]["classic"]["peers"][name]["bins"]
        assert bins["rows"] == 120 and [each["column"] for each in bins["columns"]] == list(frame.columns[1:])
        assert all(each["least_squares"] > each["fullest_bin"] + 0.2 for each in bins["columns"])


def test_a_passive_party_audits_its_own_file_alone(tmp_path):
    own = PASSIVE[:200].assign(plan=np.where(PASSIVE["p1c0"][:200] > 4, "family", "basic"))
    own.to_csv(file := tmp_path / "telco.csv", index=False)
    said = cli("audit", "--passive", file, "--id=id", *FEW_TREES)
    assert "made up" in said.stderr and "in blind and classic, from 0.16 equations a row" in said.stdout
    assert all(column in said.stdout for column in own.columns[1:])
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("active", "option", "reason"),
    [
        (ACTIVE, "--mode=open", "mode must be one of"),
        (ACTIVE, "--cipher=none", "cipher must be"),
        (ACTIVE, "--join=left", "Leave out --join"),
        (ACTIVE[:15], "--json", "needs 10 rows where y is 1"),
        (ACTIVE.assign(id="x" + ACTIVE["id"]), "--json", r"\(0 here\)"),
    ],
)
def test_what_cannot_be_audited_gets_one_clear_error(tmp_path, active, option, reason):
    with pytest.raises(InputError, match=reason):
        audit(tmp_path, active, {"telco": PASSIVE}, option)
