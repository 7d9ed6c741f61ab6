import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from secureboost.active.models.store import ModelStore
from secureboost.boosting.binning import FeatureBins
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.report.charts import axis
from secureboost.report.costs import exchanges
from secureboost.report.features import curves, local_regression
from secureboost.report.quality import calibration_points
from secureboost.report.trees import condition
from tests.parties import cli, cli_process


def load(reports, name):
    return ModelStore(PartyFolder(reports.parties.bank)).load(name)


def test_the_demo_shows_what_the_partners_add(tmp_path):
    result = cli_process("demo", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    test = pd.read_csv(tmp_path / "data" / "bank_test.csv")
    scored = test.merge(pd.read_csv(tmp_path / "predictions.csv").dropna(), on="customer")
    alone, together = re.findall(r"0\.\d{3}$", result.stdout, re.MULTILINE)
    assert together == f"{metrics.roc_auc_score(scored['default'], scored['prediction']):.3f}"
    assert float(together) > float(alone) + 0.05
    page = (tmp_path / "report.html").read_text()
    assert f"together: AUC {together}" in page and f"bank alone: AUC {alone}" in page
    assert re.findall(r'<section id="(\w+)"', page) == [
        "added",
        "importance",
        "fit",
        "trees",
        "costs",
        "learned",
    ]


def test_the_demo_writes_over_its_own_files_and_no_others(tmp_path):
    for _ in range(2):
        cli("demo", "--files-only", "--out", tmp_path / "again")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "bank.csv").write_text("precious")
    with pytest.raises(InputError, match="would write over"):
        cli("demo", "--out", tmp_path)
    assert (tmp_path / "data" / "bank.csv").read_text() == "precious"


def test_both_models_are_measured_on_the_rows_that_the_peers_hold(reports, pages):
    rows = reports.test_rows.drop(columns="amount")
    joint, own = (
        reports.parties.predict(rows, model)["prediction"].to_numpy() for model in ("binary", "own")
    )
    held, page = ~np.isnan(joint), pages["binary"].read_text()
    labels = rows["y"].to_numpy()[held]
    assert 0 < held.sum() < len(rows)
    assert f"together: AUC {metrics.roc_auc_score(labels, joint[held]):.3f}" in page
    assert f"bank alone: AUC {metrics.roc_auc_score(labels, own[held]):.3f}" in page
    false, true, _ = metrics.roc_curve(labels, joint[held], drop_intermediate=False)
    assert f"KS {(true - false).max():.3f}" in page
    drawn = re.findall(r'<polyline points="(.*?)"', page)[1]
    points = np.array([point.split(",") for point in drawn.split()], float)
    np.testing.assert_allclose(points, np.column_stack([100 * false, 100 - 100 * true]), atol=0.011)


def test_no_id_and_nothing_of_a_peers_table_is_on_the_page(reports, pages):
    for path in pages.values():
        page = path.read_text()
        assert not set(re.findall(r"(?<![\w.#])\d{6}(?!\w)", page)) & set(reports.telco["id"])
        assert "p1c" not in page and not re.search(r"987[.,]?6\d\d", page)
    # The same searches find an own column and threshold, and a name that its owner published.
    page = pages["additive"].read_text()
    assert "p0c0" in page and re.search(r"&lt; \d", page) and "of the shop" in page and "telco.f" in page


def test_what_the_parties_learned_agrees_with_their_own_records(reports):
    told = [exchanges(load(reports, name))[0] for name in ("binary", "classes", "additive")]
    telco = reports.parties.root / "telco"
    log = pd.read_json(telco / "log.jsonl", lines=True)
    assert [each.records for each in told] == log[log["event"] == "commit"]["records"].tolist()
    (standing,) = cli("policy", telco, "--json").json["grants"]
    assert sum(each.equations_a_row for each in told) == pytest.approx(standing["spent"]["disclosure_limit"])


def test_classic_mode_is_named_as_showing_nodes(pages):
    assert "which tells much about the labels" in pages["classes"].read_text()
    assert "which tells much about the labels" not in pages["binary"].read_text()


def test_the_bytes_add_up(reports):
    costs = load(reports, "binary").part.costs
    parts = [(each.opening, each.sent, each.received) for each in costs.bytes_by_peer.values()]
    assert np.min(parts) > 0 and np.sum(parts) == costs.bytes_on_wire


def test_an_additive_models_own_curve_is_what_predictions_do(reports):
    figures, left_out = curves(load(reports, "additive"), None)
    assert left_out > 0 and not any(figure.title.startswith(("telco", "shop")) for figure in figures)
    steps = next(figure for figure in figures if figure.title == "p0c0").series[0].y[::2]
    held = reports.parties.predict(reports.test_rows, "additive").dropna()["id"].iloc[0]
    row = reports.test_rows[reports.test_rows["id"] == held]
    first, last = (
        reports.parties.predict(row.assign(p0c0=value), "additive")["prediction"][0] for value in (0, 5)
    )
    bin_of_5 = np.digitize(5, load(reports, "additive").lookup.features[0].edges)
    assert first != last and last - first == pytest.approx(steps[bin_of_5] - steps[0])


def test_a_peers_feature_has_a_spread_and_no_curve(pages):
    cards = (
        pages["additive"]
        .read_text()
        .partition('id="curves"')[2]
        .partition("</section>")[0]
        .split("<figure")[1:]
    )
    theirs = [card for card in cards if re.search(r'<h3 title="(telco|shop)\.', card)]
    assert theirs and all("% of rows" in card and "regression" not in card for card in theirs)
    assert any("local regression" in card for card in cards if card not in theirs)


def test_without_a_file_no_peer_is_asked(reports):
    log = reports.parties.root / "telco" / "log.jsonl"
    before, page = log.read_text(), reports.report("binary", rows=None).read_text()
    assert "Learning curves" in page and ">ROC</h3>" not in page and log.read_text() == before


def test_the_training_file_is_called_flattering(reports, pages):
    assert "flatter" in reports.report("own", rows="train").read_text()
    assert "flatter" not in pages["binary"].read_text()


def test_a_model_without_a_split_and_rows_of_one_class_still_have_a_page(reports):
    reports.train("stump", lambda rows: rows["y"], "--n-estimators=1", "--gamma=1e9", peers=False)
    assert "AUC 0.500" in reports.report("stump").read_text()
    reports.parties.write("stump-ones", reports.test_rows.assign(y=1))
    page = reports.report("stump", rows="ones").read_text()
    assert "No tree has a split" in page and not re.search(r"\b(nan|inf)\b", page)


@pytest.mark.parametrize(
    ("options", "suffix", "message"),
    [
        (["--alone=classes"], ".html", "no --peer"),
        (["--alone=nope"], ".html", "no model nope"),
        ([], ".csv", "end in .html"),
    ],
)
def test_a_mistake_is_named_before_a_peer_is_asked(reports, options, suffix, message):
    log = reports.parties.root / "telco" / "log.jsonl"
    before = log.read_text()
    with pytest.raises(InputError, match=message):
        reports.report("binary", *options, suffix=suffix)
    assert log.read_text() == before


def test_calibration_is_scikit_learns():
    rng = np.random.default_rng(0)
    values = rng.random(500).round(1) ** 3
    outcomes = 1.0 * (rng.random(500) < values)
    observed, predicted = calibration_curve(outcomes, values, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(calibration_points(values, outcomes), [predicted, observed])


def test_local_regression_keeps_a_line_and_calms_noise():
    x, weights = np.linspace(0, 1, 30), np.arange(1.0, 31)
    np.testing.assert_allclose(local_regression(x, 3 * x - 1, weights, x), 3 * x - 1)
    assert np.abs(local_regression(x, (-1.0) ** np.arange(30), weights, x[5:-5])).max() < 0.1


@pytest.mark.parametrize("values", [[0, 0], [0.3, 0.7], [-5e-7, 2e-7], [1e6, 1e6 + 40], [-3e20, 1], [7, 7]])
def test_an_axis_holds_its_values_with_distinct_labels(values):
    made = axis("", values)
    labels = [label for _, label in made.ticks]
    assert made.percent(values).min() >= 0 and made.percent(values).max() <= 100
    assert 2 <= len(set(labels)) == len(labels) <= 7


def test_conditions_read_as_the_bins_route():
    numbers = FeatureBins("x", (5, 5, 5, 2), edges=(1.5, 4.0))
    said = [condition(numbers, left) for left in ((0,), (0, 1, 3), (3,), (0, 1, 2))]
    assert said == ["< 1.5", "< 4 or missing", "is missing", "is present"]
    assert (
        condition(FeatureBins("t", (9, 9, 9, 0), categories=("a", "b"), pooled=True), (1, 2)) == "in b, other"
    )


def test_a_long_threshold_keeps_its_digits():
    assert condition(FeatureBins("x", (5, 5, 0), edges=(20240132.0,)), (0,)) == "< 20240132"


def test_dates_are_shown_as_dates(reports):
    root, days = reports.parties.root, np.repeat(np.datetime64("2025-01-01") + np.arange(2), 20)
    file = reports.parties.write(
        "dated", pd.DataFrame({"id": range(40), "day": days, "y": np.arange(40) // 20})
    )
    options = ["--id=id", "--label=y", "--model=dated", "--ensemble=additive", "--n-estimators=1"]
    cli("train", root / "bank", file, *options)
    page = reports.report("dated", rows=None).read_text()
    assert "&lt; 2025-01-02<" in page and ">2025-01-02</text>" in page
    assert ">= 2025-01-02" in cli("curves", root / "bank", "--model=dated").stdout
