"""What the release c009d76 stored opens whole, for good. `write_fixtures.py` says how it was made."""

import json
import pickle
import shutil
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone

from secureboost import Party, SecureBoostClassifier, SecureBoostError
from tests.parties import Parties, cli

STORED = Path(__file__).parent / "format1"
RESULTS = json.loads((STORED / "expected/results.json").read_text())
SCORED = sorted(path.stem for path in STORED.glob("expected/*@*.csv"))
PASSIVE = "telco", "shop"
FEATURES = ["id", "income", "region", "opened"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class ReleasedParties(Parties):
    """The stored folders, which hold no private key, with fresh certificates."""

    def __init__(self, root):
        ExitStack.__init__(self)
        self.root, self.passive, self._processes = root, PASSIVE, False
        self.bank, self._running = root / "bank", {}
        self.callback(lambda: [self.stop(name) for name in list(self._running)])
        for name in "bank", *PASSIVE:
            cli("renew", name)
        for name in PASSIVE:
            cli("trust", name, "bank/identity.pem", "--name=bank")
            cli("trust", "bank", f"{name}/identity.pem", f"--name={name}")
            self.start(name)


@contextmanager
def released(root):
    # A plain copy is as new as today, so the draft of the unfinished run has not expired.
    shutil.copytree(STORED, root, copy_function=shutil.copyfile, dirs_exist_ok=True)
    with chdir(root), ReleasedParties(root):
        yield


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with released(tmp_path_factory.mktemp("released")):
        yield


@pytest.fixture
def untouched(tmp_path):
    with released(tmp_path):
        yield


def read(path):
    return pd.read_csv(path, dtype={"id": str})


def assert_same_table(found, expected):
    """Later releases may add columns."""
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-9, atol=1e-12)


def assert_holds(found, expected):
    """Every stored fact is there. Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for each, value in zip(found, expected, strict=True):
            assert_holds(each, value)
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def predict(model, *options):
    Path("scores.csv").unlink(missing_ok=True)
    cli("predict", "bank", "applicants.csv", f"--model={model}", "--out=scores.csv", *options)
    return read("scores.csv")


def expected_scores(model):
    return read(STORED / f"expected/{model}.csv")


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def test_models_parts_grants_and_spending_are_listed_as_they_were(untouched):
    assert_holds(cli("models", "bank", "--json").json["models"], RESULTS["models"])
    for name in PASSIVE:
        parts = cli("models", name, "--json").json["shares"]
        assert_holds(
            {part["run"]: part for part in parts}, {part["run"]: part for part in RESULTS["parts"][name]}
        )
        assert_holds(cli("policy", name, "--json").json["grants"], RESULTS["grants"][name])


def test_what_was_spent_still_counts_against_a_default_grant(untouched):
    (grant,) = RESULTS["grants"]["shop"]
    spent, stump = grant["spent"]["disclosure_limit"], 2 / 240
    assert 4 * stump < grant["terms"]["disclosure_limit"] < spent + 4 * stump
    train = "train", "bank", "loans.csv", "--id=id", "--label=default", "--model=more", "--mode=blind"
    stumps = "--peer=shop:baskets", "--features=income,shop.f1", "--max-depth=1"
    with pytest.raises(SecureBoostError, match="disclosure_limit"):
        cli(*train, *stumps, "--n-estimators=4")
    cli(*train, *stumps, "--n-estimators=1")
    (grant,) = cli("policy", "shop", "--json").json["grants"]
    assert grant["spent"]["disclosure_limit"] == pytest.approx(spent + stump)


@pytest.mark.parametrize("model", SCORED)
def test_a_model_scores_the_same(shared, model):
    assert_same_table(predict(model), expected_scores(model))


def test_people_who_opted_out_stay_unscored(shared):
    objectors = sorted(set(read("telco/objections.csv").id) & set(read("telco/phones.csv").id))
    scores = predict("blind").set_index("id")[expected_scores("blind@1").columns[1]]
    assert objectors
    assert scores[objectors].isna().all()


def test_a_revoked_model_stays_revoked(shared):
    with pytest.raises(SecureBoostError, match="revoked"):
        predict("revoked")


def test_the_chosen_version_is_current_and_a_deleted_number_is_not_used_again(shared):
    assert_same_table(predict("versions"), expected_scores("versions@2"))
    options = "--id=id", "--label=default", "--model=versions", "--features=income", "--n-estimators=1"
    assert cli("train", "bank", "loans.csv", *options, "--json").json["model"] == "versions@5"


def test_an_unfinished_run_resumes_to_the_model_of_the_unbroken_run(shared):
    cli(*RESULTS["unfinished"], "--resume")
    assert_same_table(predict("unfinished"), expected_scores("unbroken@1"))


def test_a_model_is_continued_as_it_was(shared):
    options = "--id=id", "--label=default", "--peer=telco:phones", "--n-estimators=1", "--max-depth=2"
    cli("train", "bank", "loans.csv", *options, "--max-bin=6", "--model=longer", "--continue-from=blind")
    assert_same_table(predict("longer"), expected_scores("continued@1"))


def test_reasons_drift_and_curves_are_the_same(shared):
    cli("explain", "bank", "applicants.csv", "--model=additive", "--out=reasons.csv")
    assert_same_table(read("reasons.csv"), read("expected/reasons.csv"))
    assert_holds(cli("drift", "bank", "loans.csv", "--model=blind", "--json").json, RESULTS["drift"])
    assert_holds(cli("curves", "bank", "--model=additive", "--json").json["curves"], RESULTS["own curves"])
    handed = cli("curves", "telco", "--from=handed-curves.json", "--json").json
    assert_holds(handed["curves"], RESULTS["handed curves"])


@pytest.mark.parametrize("part", ["handed-part.json", "handed-today.json"])
def test_an_export_is_the_same(shared, part):
    if not Path(part).exists():
        cli("handover", "telco", "blind", "--with=bank", f"--out={part}")
    cli("export", "bank", "--model=blind", f"--share={part}", f"--out=from-{part}")
    found, expected = (
        xgboost.Booster(model_file=file) for file in (f"from-{part}", "expected/exported.json")
    )
    assert found.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    assert (found.feature_names, found.feature_types) == (expected.feature_names, expected.feature_types)
    for name, text in expected.attributes().items():
        assert_holds(json.loads(found.attr(name)), json.loads(text))


def test_a_model_is_shown_reported_and_deleted_on_all_parties(untouched):
    run = next(part["run"] for part in RESULTS["parts"]["shop"])
    assert run in cli("models", "bank", "three").stdout
    cli("report", "bank", "--model=three", "--out=report.html")
    assert "three@1" in Path("report.html").read_text()
    cli("models", "bank", "three", "--delete")
    assert not [name for name in PASSIVE if run in cli("models", name, "--json").stdout]


def test_a_stored_model_loads_as_an_estimator(shared):
    model = SecureBoostClassifier.load(Party.open("bank").connect("telco:phones", id="id"), "blind")
    found = model.predict_proba(read("applicants.csv")[FEATURES])[:, 1]
    np.testing.assert_allclose(found, expected_scores("blind@1").iloc[:, 1], rtol=1e-9)


def scores_of(estimator):
    return getattr(estimator, "predict_proba", estimator.predict)(read("applicants.csv")[FEATURES])


@pytest.mark.parametrize("state", ["unused", "used"])
@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_a_fitted_pickle_scores_the_same_and_is_pickled_again(shared, kind, state):
    estimator, expected = unpickled(f"{kind}-{state}"), RESULTS["estimators"][kind]
    assert_holds(estimator.get_params(), expected["parameters"])
    assert estimator.feature_names_ == expected["features"]
    for each in estimator, pickle.loads(pickle.dumps(estimator)):
        np.testing.assert_allclose(scores_of(each), np.loadtxt(f"expected/{kind}.txt"), rtol=1e-9)


def test_a_fitted_pickle_is_given_another_federation_and_saved(shared):
    estimator = unpickled("classifier-used")
    estimator.set_params(federation=Party.open("bank").connect("telco:phones", id="id"))
    assert list(estimator.classes_) == ["Mid", "high", "low"]
    assert estimator.save("kept") == "kept@1"
    loaded = SecureBoostClassifier.load(estimator.federation, "kept")
    np.testing.assert_allclose(scores_of(loaded), np.loadtxt("expected/classifier.txt"), rtol=1e-9)


@pytest.mark.parametrize(("kind", "label"), [("classifier", "grade"), ("regressor", "loss")])
def test_an_unfitted_pickle_is_cloned_and_fitted(shared, kind, label):
    estimator, loans = clone(unpickled(f"{kind}-unfitted")), read("loans.csv")
    assert_holds(estimator.get_params(), RESULTS["estimators"][kind]["parameters"])
    # A later release may cut other bins, so a new fit need only be about as good.
    found, expected = (
        scores_of(estimator.fit(loans[FEATURES], loans[label])),
        np.loadtxt(f"expected/{kind}.txt"),
    )
    scored = ~np.isnan(expected)
    assert np.array_equal(~np.isnan(found), scored)
    assert np.corrcoef(found[scored], expected[scored])[0, 1] > 0.5
