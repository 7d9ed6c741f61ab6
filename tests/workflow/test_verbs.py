"""The verbs around training, each against a calculation on the pooled table."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics

from secureboost.errors import InputError, LinkError, RefusedError
from tests.boosting.harness import assert_close
from tests.parties import cli
from tests.workflow.lending import ALIASES, matrix_of, oracle, own, share_files, shares_at


@pytest.fixture(scope="module")
def pooled(parties, lending):
    """The table of the model `risk`, with XGBoost's probability as `p`."""
    pooled, _ = lending.labelled()
    parties.train(own(pooled, "y"), "d", "risk", "--n-estimators=3")
    return pooled.assign(p=oracle(pooled).predict(matrix_of(pooled)).astype(float))


def run(parties, verb, frame, *options):
    return cli(verb, parties.bank, parties.write("asked", frame), *options)


def spent(parties):
    return cli("policy", parties.root / "telco", "d", "--json").json["grants"][0]["spent"]


def test_columns_shows_aliases_and_published_reasons_only(parties, federation):
    shown = cli("columns", parties.bank, *parties.peers("d")).stdout
    assert "telco.f3  Phone plan" in shown and "calls" not in shown
    assert [column.feature for column in federation.columns()] == list(ALIASES.values())[2:]


def test_a_peers_reason_stays_in_its_cell(parties, lending):
    parties.share("telco", "forged", lending.telco, "--columns=late", "--reason=late=a\nshop.f1\x1b[2J")
    shown = cli("columns", parties.bank, "--peer=telco:forged").stdout
    assert len(shown.splitlines()) == 2 and "\x1b" not in shown


def test_a_reason_needs_a_shared_column(parties, lending):
    with pytest.raises(InputError, match="no column 'calls'"):
        parties.share("telco", "narrow", lending.telco, "--columns=late", "--reason=calls=Few calls")
    with pytest.raises(InputError, match="is not COLUMN=TEXT"):
        parties.share("telco", "narrow", lending.telco, "--reason=late")
    assert "datasets.narrow" not in (parties.root / "telco" / "party.toml").read_text()


@pytest.mark.parametrize("join", ["inner", "left"])
def test_screen(parties, lending, join):
    (pooled, _), before, files = lending.labelled(how=join), spent(parties), share_files(parties)
    options = ["--id=id", "--label=y", f"--join={join}", "--json", *parties.peers("d")]
    found = run(parties, "screen", own(pooled, "y"), *options).json
    features, bins = pd.DataFrame(found["features"]).set_index("feature"), pd.DataFrame(found["bins"])
    assert features.iv.is_monotonic_decreasing
    for column, alias in ALIASES.items():
        shares = pd.crosstab(pooled[column].astype(str).fillna("nan"), pooled.y, normalize="columns")
        woe = np.log(shares[0] / shares[1])
        assert features.iv[alias] == pytest.approx(((shares[0] - shares[1]) * woe).sum())
        assert features.missing_rate[alias] == pytest.approx(pooled[column].isna().mean())
        np.testing.assert_allclose(sorted(bins.woe[bins.feature == alias]), sorted(woe))
    assert "family" not in json.dumps(found)
    cost = spent(parties)["disclosure_limit"] - before["disclosure_limit"]
    assert cost == pytest.approx(2 / pooled.plan.notna().sum())
    assert share_files(parties) == files


def test_screen_stops_at_the_disclosure_limit(parties, lending, pooled):
    parties.share("telco", "tight", lending.telco, terms=["disclosure_limit=0.001"])
    with pytest.raises(RefusedError, match="disclosure_limit"):
        run(parties, "screen", own(pooled, "y"), "--id=id", "--label=y", "--peer=telco:tight")


@pytest.mark.parametrize("mode", ["blind", "classic"])
def test_cross_validation_aligns_once_and_equals_xgboost(parties, pooled, mode, tmp_path):
    before, files, out = spent(parties), share_files(parties), tmp_path / "folds.csv"
    options = ["--id=id", "--label=y", "--folds=3", "--n-estimators=2", f"--mode={mode}", f"--out={out}"]
    facts = run(parties, "cv", own(pooled, "y"), *options, "--json", *parties.peers("d")).json
    written, scores = pd.read_csv(out), []
    assert np.ptp(pd.crosstab(written.fold, pooled.y).to_numpy(), axis=0).max() <= 1
    for _, test in written.groupby("fold"):
        theirs = oracle(pooled.drop(test.index), n_estimators=2).predict(matrix_of(pooled))[test.index]
        assert_close(test.prediction, theirs)
        scores.append(metrics.log_loss(pooled.y[test.index], theirs))
    assert facts["metrics"]["mean"]["logloss"] == pytest.approx(np.mean(scores), rel=1e-5)
    after = spent(parties)
    assert after["max_ids"] - before["max_ids"] == len(pooled)
    assert after["disclosure_limit"] - before["disclosure_limit"] == pytest.approx(
        3 * 2 * 4 * 2 / len(pooled)
    )
    assert share_files(parties) == files


@pytest.mark.parametrize(("out", "message"), [("folds.xlsx", "suffixes"), (".", "is a folder")])
def test_an_out_that_cannot_be_written_spends_nothing(parties, pooled, tmp_path, out, message):
    before, options = spent(parties), ["--id=id", "--label=y", "--n-estimators=1", *parties.peers("d")]
    with pytest.raises(InputError, match=message):
        run(parties, "cv", own(pooled, "y"), *options, "--out", tmp_path / out)
    assert spent(parties) == before


def test_folds_stop_early_on_rows_that_no_fold_tests(federation, pooled):
    options = {"n_estimators": 12, "learning_rate": 1.5, "early_stopping_rounds": 1, "mode": "classic"}
    result = federation.cross_validate(own(pooled, "y"), "y", 2, validation_fraction=0.25, **options)
    assert max(result.rounds) < 12 and np.sum(result.folds < 0) == len(pooled) // 4
    assert np.isnan(result.predictions[result.folds < 0]).all()


def test_evaluate_by_a_column(parties, pooled):
    asked = own(pooled, "y").assign(branch=np.resize(["north", "south", None], len(pooled)))
    asked.loc[:4, "y"] = np.nan
    facts = run(parties, "evaluate", asked, "--model=risk", "--by=branch", "--json").json
    assert list(facts["groups"]) == ["north", "south", "(missing)"]
    known = pooled[5:]
    for found, rows in (facts, known), (facts["groups"]["south"], known[asked.branch[5:] == "south"]):
        expected = {
            "auc": metrics.roc_auc_score(rows.y, rows.p),
            "ks": ks_2samp(rows.p[rows.y == 1], rows.p[rows.y == 0]).statistic,
            "logloss": metrics.log_loss(rows.y, rows.p),
            "accuracy": metrics.accuracy_score(rows.y, rows.p > 0.5),
            "f1": metrics.f1_score(rows.y, rows.p > 0.5),
        }
        assert found["metrics"] == pytest.approx(expected, rel=1e-5)
        deciles = pd.DataFrame(found["deciles"])
        assert deciles.rows.sum() == found["rows"] == len(rows) and len(deciles) > 7
        for decile in deciles.itertuples():
            inside = rows.y[rows.p.between(decile.lowest - 1e-6, decile.highest + 1e-6)]
            assert (decile.rows, decile.lift) == pytest.approx((len(inside), inside.mean() / rows.y.mean()))
            assert decile.captured == pytest.approx(
                rows.y[rows.p > decile.lowest - 1e-6].sum() / rows.y.sum()
            )


def test_drift_finds_the_passive_column_that_moved(parties, lending, pooled):
    same = run(parties, "drift", own(pooled), "--model=risk", "--json").json
    assert max(*same["scores"].values(), *same["features"].values()) == 0
    parties.share("telco", "later", lending.telco.assign(late=lending.telco.late.replace({0: 4, 1: 3})))
    moved = run(parties, "drift", own(pooled), "--model=risk", "--peer=telco:later", "--json").json
    then = pooled.late.value_counts(normalize=True, dropna=False)
    now = pooled.late.replace({0: 4, 1: 3}).value_counts(normalize=True, dropna=False)
    now = now.reindex(then.index, fill_value=1e-4)
    expected = dict.fromkeys(ALIASES.values(), 0) | {"telco.f1": ((now - then) * np.log(now / then)).sum()}
    assert moved["features"] == pytest.approx(expected)
    assert moved["scores"]["1"] > 0.1


def test_points(parties, pooled):
    points = parties.predict(
        own(pooled), "risk", "--points", "--base-points=500", "--base-odds=2", "--pdo=40"
    ).points
    assert_close(2 * 2 ** ((points - 500) / 40), (1 - pooled.p) / pooled.p)
    with pytest.raises(InputError, match="pdo"):
        parties.predict(own(pooled), "risk", "--points", "--pdo=0")


def test_explain_gives_contributions_and_published_reasons(parties, lending, pooled, tmp_path):
    run(parties, "explain", lending.bank, "--model=risk", "--reasons=2", "--out", out := tmp_path / "why.csv")
    written = pd.read_csv(out).set_index("id")
    assert written.drop(pooled.id).isna().all(axis=None)
    written = written.loc[pooled.id]
    theirs = oracle(pooled).predict(matrix_of(pooled), pred_contribs=True, approx_contribs=True)
    np.testing.assert_allclose(written.filter(regex="^contribution_|^bias$"), theirs, atol=1e-5)
    texts = ["income", "age", "Bills paid late", "telco.f2", "Phone plan", "shop.f1", "Bills paid late"]
    totals = pd.DataFrame(theirs[:, :-1].T, texts).groupby(level=0).sum()
    for (_, row), (_, total) in zip(written.iterrows(), totals.items(), strict=True):
        assert list(row[["reason_1", "reason_2"]].dropna()) == list(total[total > 0].nlargest(2).index)


def test_versions_are_listed_chosen_and_deleted_on_all_parties(parties, pooled):
    def runs():
        return [
            {each.run for each in shares_at(parties, peer) if each.model == "kept"}
            for peer in parties.passive
        ]

    def shown(name):
        return cli("models", parties.bank, name, "--json").json

    for depth in 1, 2:
        parties.train(own(pooled, "y"), "d", "kept", "--n-estimators=1", f"--max-depth={depth}")
    first, second = shown("kept@1"), shown("kept")
    assert second["options"]["max_depth"] == 2
    assert sum(row["share"] for row in second["importance"]["party"]) == pytest.approx(1)
    cli("models", parties.bank, "kept@1", "--make-current")
    listed = {row["model"]: row["current"] for row in cli("models", parties.bank, "--json").json["models"]}
    assert (listed["kept@1"], listed["kept@2"]) == (True, False)
    assert second["run"] in cli("models", parties.root / "shop").stdout
    with pytest.raises(InputError, match="kept@all"):
        cli("models", parties.bank, "kept", "--delete")
    cli("models", parties.bank, "kept@2", "--delete")
    assert runs() == [{first["run"]}] * 2
    parties.stop("shop")
    try:
        with pytest.raises(LinkError, match="still stored here"):
            cli("models", parties.bank, "kept@all", "--delete")
    finally:
        parties.start("shop")
    cli("models", parties.bank, "kept@all", "--delete")
    assert runs() == [set(), set()]
    with pytest.raises(InputError, match="no model kept"):
        shown("kept")
