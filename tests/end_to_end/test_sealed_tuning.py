"""Tuning a sealed model between real services: the metrics are those of the scores, which stay shut."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from secureboost import Party, SecureBoostClassifier, SecureBoostRegressor, scorer
from secureboost.crypto.lattice.owner import Owner
from secureboost.crypto.mpc import Arithmetic
from secureboost.errors import InputError, RefusedError
from tests.parties import OPEN_TERMS, Parties, cli, make_frames, pool
from tests.sealed_parties import beside, introduce

pytestmark = pytest.mark.filterwarnings("ignore:.*(empty prediction|ids)")

FRAMES = make_frames(400, (2, 3, 2))
X, Y = FRAMES[0].drop(columns="y"), FRAMES[0].y
COMMON = X.id.isin(FRAMES[1].id).to_numpy()
WEIGHTS = 0.5 + np.arange(len(X)) % 3
SMALL = {"n_estimators": 2, "max_depth": 2, "mode": "sealed", "retry_seconds": 0}
TERMS = (*OPEN_TERMS, 'modes=["sealed","blind"]')
BLIND = {"mode": "blind", "cipher": "lattice"}


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    with Parties(tmp_path_factory.mktemp("tuning"), ("telco", "shop")) as parties:
        introduce(parties)
        for name, frame in zip(parties.passive, FRAMES[1:], strict=True):
            parties.share(name, "d", frame, *beside(parties, name), terms=TERMS)
        yield parties


@pytest.fixture(scope="module")
def federation(parties):
    return Party.open(parties.bank).connect("telco:d", id="id")


@pytest.fixture(scope="module")
def model(federation):
    return SecureBoostClassifier(federation, **SMALL).fit(X, Y)


@pytest.fixture
def opened(monkeypatch):
    """The purposes of all that any party opens."""
    purposes, real = set(), Arithmetic.open

    def spy(self, x, recipient, purpose):
        purposes.add(purpose)
        return real(self, x, recipient, purpose)

    monkeypatch.setattr(Arithmetic, "open", spy)
    return purposes


@pytest.fixture
def set_term(parties):
    def set_term(term):
        cli("policy", parties.root / "telco", "d", "--with=bank", f"--set={term}")

    yield set_term
    set_term('purposes=["train","predict"]')
    for term in "max_scores_per_person=1000000", "max_measurements=1000000", "disclosure_limit=1e9":
        set_term(term)


def assert_close(found, expected):
    assert list(found) == list(expected)
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, abs={"auc": 2e-3, "ks": 2e-2}.get(name, 0), rel=3e-4), name


def test_early_stopping_on_auc_leaves_the_table_of_blind(federation):
    options = SMALL | {"n_estimators": 8, "learning_rate": 2, "eval_metric": "auc", "join": "left"}
    options |= {"validation_fraction": 0.3, "early_stopping_rounds": 1}
    sealed, blind = (
        SecureBoostClassifier(federation, **options | more).fit(X, Y, WEIGHTS) for more in ({}, BLIND)
    )
    assert sealed.best_iteration == blind.best_iteration == len(sealed.evals_result()["train"]["auc"]) - 2
    for rows in "train", "validation":
        assert_close(sealed.model_.part.metrics[rows], blind.model_.part.metrics[rows])


def test_cross_validation_makes_one_digest_and_opens_scores_only_when_asked(federation, opened, monkeypatch):
    digests, real = [], Owner.__init__
    monkeypatch.setattr(Owner, "__init__", lambda *arguments: digests.append(real(*arguments)))
    frame = FRAMES[0].assign(y=np.random.default_rng(0).normal(50, 30, len(X)), w=WEIGHTS)
    options = SMALL | {"join": "left", "weight": "w", "validation_fraction": 0.2}
    options |= {"learning_rate": 1, "early_stopping_rounds": 1}
    shut = federation.cross_validate(frame, "y", 2, **options)
    assert shut.predictions is None and "scores" not in opened and len(digests) == 2

    asked = federation.cross_validate(frame, "y", 2, predictions=True, **options)
    blind = federation.cross_validate(frame, "y", 2, **options | BLIND)
    assert "scores" in opened and asked.metrics == shut.metrics
    assert asked.rounds == blind.rounds and 1 in asked.rounds
    np.testing.assert_allclose(asked.predictions, blind.predictions, atol=1e-3)
    for ours, theirs in zip(shut.metrics, blind.metrics, strict=True):
        assert_close(ours, theirs)


def test_out_of_fold_predictions_count_as_scores(parties, set_term):
    file, out = parties.write("labelled", FRAMES[0]), parties.root / "folds.csv"
    options = "--id=id", "--label=y", "--mode=sealed", "--folds=2", "--n-estimators=1", "--max-depth=1"
    command = "cv", parties.bank, file, *options, *parties.peers("d"), "--json"
    facts = cli(*command, "--out", out).json
    rows = pd.read_csv(out).assign(y=Y).query("fold == 1")
    assert facts["rows"] == len(pool(FRAMES))
    assert facts["metrics"]["fold 1"]["logloss"] == pytest.approx(
        metrics.log_loss(rows.y, rows.prediction), 3e-4
    )
    for term, reason in (
        ("max_scores_per_person=1", "max_scores_per_person"),
        ('purposes=["train"]', "purposes"),
    ):
        set_term(term)
        with pytest.raises(RefusedError, match=reason):
            cli(*command, "--out", out)
    assert cli(*command).json == facts


def test_a_search_opens_no_score(federation, opened):
    estimator = SecureBoostClassifier(federation, **SMALL | {"n_estimators": 1, "max_depth": 1})
    pipeline, auc = make_pipeline(FunctionTransformer(), estimator), pickle.loads(pickle.dumps(scorer("auc")))
    grid = {"secureboostclassifier__max_depth": [1, 2]}
    search = GridSearchCV(pipeline, grid, scoring=auc, cv=2, error_score="raise")
    search.fit(X, Y)
    assert scorer("auc")(search, X, Y) > 0.6 and search.best_score_ > 0.6
    assert search.best_estimator_.score(X, Y) > 0.5
    assert opened == {"tree shape", "split", "metric", "total gain", "score baseline"}

    metrics.get_scorer("roc_auc")(search, X[COMMON], Y[COMMON])
    assert "scores" in opened


@pytest.mark.parametrize("mode", [{}, BLIND], ids=["sealed", "blind"])
def test_scorers_are_those_of_scikit_learn_on_the_common_rows(federation, model, mode):
    model = SecureBoostClassifier(federation, **SMALL | mode).fit(X, Y) if mode else model
    p, y, weights = model.predict_proba(X)[COMMON, 1], Y[COMMON], {"sample_weight": WEIGHTS[COMMON]}
    assert model.score(X, Y) == pytest.approx(metrics.accuracy_score(y, p > 0.5), abs=1e-4)
    auc = scorer("auc")(model, X, Y, sample_weight=WEIGHTS)
    assert auc == pytest.approx(metrics.roc_auc_score(y, p, **weights), abs=1e-3)
    assert scorer("logloss")(model, X, Y) == pytest.approx(-metrics.log_loss(y, p), rel=3e-4)
    assert np.isnan(scorer("auc")(model, X, 0 * Y))


def test_r2_with_three_parties_a_left_join_and_base_margins(parties, opened):
    federation = Party.open(parties.bank).connect("telco:d", "shop:d", id="id")
    y, base = 1000 + 30 * Y + WEIGHTS, 1000 + WEIGHTS
    model = SecureBoostRegressor(federation, **SMALL, join="left").fit(X, y, base_margin=base)
    found = model.measure(X, y, "r2", sample_weight=WEIGHTS, base_margin=base)
    assert "scores" not in opened
    expected = metrics.r2_score(y, model.predict(X, base_margin=base), sample_weight=WEIGHTS)
    assert found == pytest.approx(expected, abs=2e-4)


def test_a_metric_of_few_rows_counts_as_their_scores(model, opened):
    few = X[:105]
    rows = COMMON[:105]
    found = model.score(few, Y[:105])
    assert "scores" in opened
    assert found == metrics.accuracy_score(Y[:105][rows], model.predict(few[rows]))


def test_a_scorer_refuses_what_does_not_suit_it(model):
    with pytest.raises(InputError, match="metric must be"):
        scorer("roc_auc")
    with pytest.raises(InputError, match="binary:logistic, the metric must be"):
        scorer("rmse")(model, X, Y)
    with pytest.raises(InputError, match="not DummyClassifier"):
        scorer("auc")(DummyClassifier(), X, Y)
    with pytest.raises(InputError, match="weight above 0"):
        model.score(X, Y, sample_weight=1 - COMMON)


def test_evaluate_and_drift_need_no_disclosure_and_measurements_are_counted(model, set_term):
    set_term("disclosure_limit=0")
    found = model.evaluate(X, Y)
    assert_close(model.model_.part.metrics["train"], found.metrics)
    assert sum(decile.rows for decile in found.deciles) == COMMON.sum()

    assert max(model.drift(X).scores.values()) < 0.01
    shifted = model.drift(X[model.predict_proba(X)[:, 1] > 0.45])
    theirs = [index for name, index in shifted.features.items() if name.startswith("telco.")]
    assert min(shifted.scores.values()) > 1 and max(theirs) > 0.1
    assert theirs == [round(index, 2) for index in theirs]

    set_term("max_measurements=1")
    for measure in model.drift, lambda X: model.score(X, Y):
        with pytest.raises(RefusedError, match="max_measurements"):
            measure(X)
