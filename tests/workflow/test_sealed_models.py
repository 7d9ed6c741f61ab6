"""What users do with a sealed model once it is trained. Pooled XGBoost is the oracle."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import xgboost

from secureboost import Party, SecureBoostClassifier
from secureboost.errors import InputError
from tests.faults.mutations import as_version_1
from tests.manual import blocks
from tests.parties import cli
from tests.sealed_parties import SealedParties
from tests.service.office import Office
from tests.workflow.lending import ALIASES, flags, make_lending, matrix_of, oracle, own, shares_at
from tests.workflow.test_leaving import hand_over

LENDING = make_lending()
POOLED, _ = LENDING.labelled()
OPTIONS = {"n_estimators": 3, "max_bin": 16}


class SealedOffice(SealedParties, Office):
    pass


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    with SealedOffice(tmp_path_factory.mktemp("sealed"), ("telco", "shop")) as running:
        for name in running.passive:
            running.share(name, "d", getattr(LENDING, name))
        yield running


@pytest.fixture(scope="module")
def model(parties):
    federation = Party.open(parties.bank).connect("telco:d", "shop:d", id="id")
    fitted = SecureBoostClassifier(federation, mode="sealed", **OPTIONS).fit(own(POOLED), POOLED.y)
    fitted.save("risk")
    return fitted


@pytest.fixture(scope="module")
def scores(model):
    return model.predict_proba(own(POOLED))[:, 1]


def exported(parties, run, name, folder):
    cli(
        "export",
        parties.bank,
        "--model",
        name,
        "--out",
        folder / "out.json",
        *hand_over(parties, run, folder),
    )
    return xgboost.Booster(model_file=folder / "out.json")


def scored_in_xgboost(booster, frame):
    names = {"booster": booster, "frame": frame, "json": json, "xgboost": xgboost, "pandas": pd}
    exec(*blocks("docs/models.md", "python"), names)
    return names["scores"]


def test_importance_is_xgboosts_and_what_is_secret_is_unknown(parties, model):
    booster = oracle(POOLED)
    gains, splits = (booster.get_score(importance_type=kind) for kind in ("total_gain", "weight"))
    expected = np.array([gains.get(name, 0) for name in model.feature_names_])
    np.testing.assert_allclose(model.feature_importances_, expected / expected.sum(), atol=1e-4)
    for row in model.importance():
        assert row.gain == pytest.approx(gains.get(row.name, 0), rel=2e-4)
        assert (row.cover, row.splits) == (None, None if "." in row.name else splits.get(row.name, 0))
    owners = pd.Series(splits).groupby(lambda name: name.partition(".")[0] if "." in name else "bank").sum()
    assert {row.name: row.splits for row in model.importance("party") if row.splits} == owners.to_dict()
    assert re.search(r"^telco\.f1 .* unknown +unknown$", cli("models", parties.bank, "risk").stdout, re.M)
    shown = cli("models", parties.bank, "risk", "--json").json["importance"]["party"]
    assert [row["cover"] for row in shown] == [None] * 3


def test_points_follow_the_scores(model):
    risk = oracle(POOLED).predict(matrix_of(POOLED))
    points = model.predict_points(own(POOLED), base_points=600, base_odds=50, pdo=20)
    np.testing.assert_allclose(points, 600 + 20 * np.log2((1 - risk) / risk / 50), atol=1e-3)


def test_a_pickle_and_a_loaded_model_score_the_same_and_hold_no_peers_secret_share(parties, model, scores):
    pickled = pickle.dumps(model)
    for again in pickle.loads(pickled), SecureBoostClassifier.load(model.federation, "risk"):
        np.testing.assert_array_equal(again.predict_proba(own(POOLED))[:, 1], scores)
        assert again.importance() == model.importance()
    assert str(model.model_.forest.trees[0].weight[0]).encode() in pickled
    for peer in parties.passive:
        words = [word for part in shares_at(parties, peer) for t in part.sealed.trees for word in t.weight]
        assert words and not any(str(word).encode() in pickled for word in words)


def test_the_export_is_xgboosts_model(parties, model, scores, tmp_path):
    booster, expected = exported(parties, model.model_.part.run, "risk", tmp_path), oracle(POOLED)
    np.testing.assert_allclose(scored_in_xgboost(booster, POOLED), scores, atol=1e-5)
    for kind in "total_gain", "total_cover", "weight":
        found = {ALIASES[name]: value for name, value in booster.get_score(importance_type=kind).items()}
        assert found == pytest.approx(expected.get_score(importance_type=kind), rel=1e-4)


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        ("multi:softprob", ["--join=left"]),
        ("multi:softprob", ["--ensemble=forest"]),
        ("reg:squarederror", ["--ensemble=additive"]),
    ],
)
def test_other_models_predict_the_same_once_exported(parties, tmp_path, objective, options):
    pooled, _ = LENDING.labelled(objective, "left" if "--join=left" in options else "inner")
    name = options[0].partition("=")[2]
    small = "--n-estimators=1", "--max-depth=2", "--max-bin=6"
    parties.train(own(pooled, "y"), "d", name, *small, *options)
    ours = parties.predict(own(pooled), name)
    ours = ours.filter(like="probability") if "multi" in objective else ours.prediction
    np.testing.assert_allclose(
        scored_in_xgboost(exported(parties, name, name, tmp_path), pooled), ours, atol=1e-5
    )
    cli("report", parties.bank, "--model", name, "--out", tmp_path / "report.html")
    assert ("Sealed curves open only" in (tmp_path / "report.html").read_text()) == (name == "additive")


def test_a_weight_opens_only_with_every_passive_partys_file(parties, model, tmp_path):
    run, file = model.model_.part.run, tmp_path / "said.json"
    said = cli("handover", parties.root / "telco", run, "--with=bank", "--out", file).stderr
    assert "secret shares" in said and "weight" in said
    telco, shop = hand_over(parties, run, tmp_path)
    export = "export", parties.bank, "--model=risk", "--out", tmp_path / "out.json"
    with pytest.raises(InputError, match="needs the part of shop"):
        cli(*export, telco)

    def small_weights(*flags):
        handed = [
            json.loads(tmp_path.joinpath(flag.partition("=")[2]).read_text())["trees"] for flag in flags
        ]
        parts = [[tree.model_dump() for tree in model.model_.forest.trees], *handed]
        words = np.array([[word for tree in trees for word in tree["weight"]] for trees in parts], np.uint64)
        return np.abs(words.sum(axis=0).view(np.int64)) < 1 << 30

    assert small_weights(telco, shop).all()
    assert not (small_weights(telco) | small_weights(shop) | small_weights()).any()

    whole = as_version_1(file.read_bytes())
    for trees, message in (
        (None, "another model"),
        (whole["trees"][::-1], "another model"),
        ([tree | {"weight": tree["cover"]} for tree in whole["trees"]], "do not add up"),
    ):
        file.write_text(json.dumps(whole | {"trees": trees}))
        with pytest.raises(InputError, match=message):
            cli(*export, f"--share={file}", shop)


def test_the_report_shows_shapes_owners_and_own_conditions(parties, model, tmp_path):
    file = parties.write("labelled", own(POOLED, "y"))
    cli("report", parties.bank, file, "--model=risk", "--out", tmp_path / "report.html")
    page, trees = (tmp_path / "report.html").read_text(), model.model_.forest.trees
    owners = [party for tree in trees for party in tree.party]
    for party in range(3):
        assert page.count(f'<rect class="c{party}"') == owners.count(party)
    assert page.count('<div class="node leaf">leaf<') == owners.count(-1)
    assert page.count("<bdi>its own condition") == owners.count(1) + owners.count(2)
    assert re.search(r'title="income: &lt; \d', page)
    assert "lattice cipher" in page and "which party owns each node" in page
    assert not re.search(r"\b(equations|Paillier|None|late|prepaid)\b", page)


def test_the_report_draws_the_curves_that_the_grants_allow(parties, tmp_path):
    pooled = POOLED.assign(y=POOLED.income.fillna(0) + POOLED.late.fillna(0) * 2)
    options = "--ensemble=additive", "--n-estimators=2", "--max-depth=1", "--learning-rate=1", "--max-bin=6"
    for name in parties.passive:
        parties.share(name, "curved", getattr(LENDING, name))
    parties.train(own(pooled, "y"), "curved", "curved", *options)

    def titles():
        out = tmp_path / "report.html"
        cli("report", parties.bank, parties.root / "bank-curved.csv", "--model=curved", "--out", out)
        section = out.read_text().partition('id="curves"')[2].partition("</section>")[0]
        return set(re.findall(r'<h3 title="(.*?)"', section))

    assert titles() == {"income"}
    for name in parties.passive:
        cli("policy", parties.root / name, "curved", "--with=bank", '--set=purposes=["predict","explain"]')
    assert titles() == {"income", "telco.f1"}


def test_a_remote_caller_trains_and_predicts(parties, scores, tmp_path):
    file, out = parties.write("uploaded", own(POOLED, "y")), tmp_path / "scores.csv"
    named = "--id=id", "--label=y", "--model=far", *parties.peers("d")
    assert "round 3/3" in parties.remote("train", file, *named, *flags(mode="sealed", **OPTIONS)).stderr
    parties.remote("predict", file, "--model=far", "--out", out)
    np.testing.assert_allclose(pd.read_csv(out).prediction, scores, rtol=1e-12)
    assert cli("models", parties.bank, "far", "--json").json["options"]["cipher"] == "lattice"


def test_the_doctor_reads_sealed_parts(parties, model):
    for name in "bank", *parties.passive:
        assert "model" in cli("doctor", parties.root / name).stdout
    assert "in the mode sealed" in cli("doctor", parties.bank, "--peer=telco:d").stdout
