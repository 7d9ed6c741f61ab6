"""Sealed models between real services: online scores, reasons, contributions and curves."""

import contextlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from secureboost import Party, SecureBoostClassifier
from secureboost.active.connection import connect
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.online import Session, make_query
from secureboost.active.scoring.prediction import peers_of
from secureboost.active.scoring.sealed_scores import SealedScores
from secureboost.active.scoring.wording import Wording
from secureboost.crypto.mpc import Arithmetic
from secureboost.errors import InputError, RefusedError
from secureboost.party.config import Grant
from secureboost.party.folder import PartyFolder
from secureboost.transport import federation_pb2 as wire
from tests.parties import OPEN_TERMS, cli, make_frames, pool
from tests.service.office import Office, requests_for

TERMS = (*OPEN_TERMS, 'modes=["sealed","classic","blind"]')
FRAMES = make_frames(240, (3, 3, 2), seed=5)
# Two whom each peer lacks come first.
LACKED = [FRAMES[0][~FRAMES[0].id.isin(frame.id)].head(2) for frame in FRAMES[1:]]
ASKED = pd.concat([*LACKED, FRAMES[0].head(90)]).drop_duplicates("id", ignore_index=True)
USUAL = ("--for=train", "--for=predict", "--set=reasons={}", "--set=publish_names=false")
SIZES = ("--n-estimators=3", "--max-depth=3", "--min-child-weight=2", "--retry-seconds=0")


def grant(office, telco=(), shop=()):
    for name, other, frame, options in (
        ("telco", "shop", FRAMES[1], telco),
        ("shop", "telco", FRAMES[2], shop),
    ):
        office.share(name, "d", frame, f"--beside={other}", *USUAL, *options, terms=TERMS)


def train(office, name, frame, *options, peers=("telco", "shop")):
    """A sealed model, and as its oracle the same model in the clear."""
    for model, mode in (name, "sealed"), (f"clear-{name}", "classic"):
        with mock.patch.object(office, "passive", peers):
            office.train(frame, "d", model, f"--mode={mode}", *SIZES, *options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with Office(tmp_path_factory.mktemp("sealed")) as office:
        for name, other in ("telco", "shop"), ("shop", "telco"):
            cli("trust", office.root / name, office.root / other / "identity.pem")
        grant(office)
        classes = FRAMES[0].assign(y=FRAMES[0].y + (FRAMES[0].p0c0 > 5))
        train(office, "inner", FRAMES[0])
        train(office, "left", FRAMES[0], "--join=left")
        train(office, "classes", classes, "--n-estimators=2", peers=["telco"])
        train(office, "card", FRAMES[0], "--ensemble=additive", "--max-depth=2", "--n-estimators=8")
        yield office


@pytest.fixture
def office(trained):
    grant(trained)
    return trained


def explain(office, model, *options):
    out = office.root / "explained.csv"
    said = cli("explain", office.bank, office.write("asked", ASKED), "--model", model, "--out", out, *options)
    return pd.read_csv(out, dtype={"id": str}), said.stderr


def reasons_in(frame):
    return [list(row.dropna()) for _, row in frame.filter(like="reason_").iterrows()]


def expected_reasons(clear, word, count=4):
    """From a clear model's contributions. `word` gives a feature's reason."""
    found = []
    for _, row in clear.iterrows():
        totals = {}
        for name, credit in row.filter(like="contribution_").items():
            feature = name.removeprefix("contribution_")
            peer = feature.partition(".")[0]
            text = f"No record at {peer}" if row.get(f"matched_{peer}") == 0 else word(feature)
            totals[text] = totals.get(text, 0) + credit
        found.append(
            [text for text in sorted(totals, key=totals.get, reverse=True) if totals[text] > 0][:count]
        )
    return found


def by_party(feature):
    return feature.partition(".")[0]


@contextlib.contextmanager
def openings():
    """Everything that any party in this process is shown, by purpose."""
    seen, original = {}, Arithmetic.open

    def record(self, x, recipient, purpose):
        if (values := original(self, x, recipient, purpose)) is not None:
            seen.setdefault(purpose, []).append(values)
        return values

    with mock.patch.object(Arithmetic, "open", record):
        yield seen


@pytest.mark.parametrize("model", ["inner", "left", "classes"])
def test_by_default_a_peer_is_one_reason_and_online_equals_the_batch(office, model):
    with openings() as seen:
        found, said = explain(office, model, "--reasons=6")
    clear = explain(office, f"clear-{model}")[0]
    expected = expected_reasons(clear, by_party)
    assert reasons_in(found) == expected
    assert any("telco" in row for row in expected)
    assert ("No record at" in str(expected)) == (model == "left")
    assert found.filter(regex="contribution|bias").empty
    assert "share --for explain" in said
    assert set(seen) == {"scores", "reasons"}
    assert all(names.shape[1] <= 4 and 0 <= names.min() <= names.max() <= 7 for names in seen["reasons"])

    office.predict(ASKED, model)
    batch = pd.read_csv(office.root / "predictions.csv")
    scores = batch.filter(regex="^probability_" if model == "classes" else "^prediction").max(axis=1)
    assert found[batch.columns[1:]].equals(batch.iloc[:, 1:])
    assert scores.head(8).isna().any() == (model != "left")
    for request, score, reasons in zip(requests_for(ASKED.head(8)), scores, expected, strict=False):
        for count in 0, 9:
            status, reply = office.post(model, request | {"reasons": count})
            if np.isnan(score):
                assert status == 404
            else:
                assert (reply["score"], reply["reasons"]) == (score, reasons[:count])


@pytest.mark.parametrize(("model", "name"), [("inner", "0"), ("classes", "2")])
def test_any_class_can_be_explained(office, model, name):
    found, clear = (explain(office, each, f"--class={name}")[0] for each in (model, f"clear-{model}"))
    assert reasons_in(found) == expected_reasons(clear, by_party)


def test_contributions_need_the_purpose_at_every_peer(office):
    assert "explain" not in Grant(columns=[]).purposes
    assert "explain" not in Grant(columns=[], purposes=["predict", "explain"]).within_defaults().purposes
    office.share("telco", "d", FRAMES[1], "--for=explain", terms=TERMS)
    found, said = explain(office, "left")
    assert "bias" not in found
    assert "from shop." in said

    office.share("shop", "d", FRAMES[2], "--for=explain", terms=TERMS)
    with openings() as seen:
        found = explain(office, "left", "--reasons=6")[0]
    assert set(seen) == {"scores", "contributions"}
    pd.testing.assert_frame_equal(found, explain(office, "clear-left", "--reasons=6")[0], atol=1e-5)
    online = [office.score("left", each | {"reasons": 6})["reasons"] for each in requests_for(ASKED.head(8))]
    assert online == reasons_in(found.head(8))


@pytest.mark.parametrize("model", ["inner", "clear-inner"])
def test_texts_and_names_published_after_training_take_effect_at_once(office, model):
    known = pool(FRAMES).id
    rows, clear = ASKED.id.isin(known), explain(office, "clear-inner")[0]
    requests = requests_for(ASKED[rows].head(5))
    office.score(model, requests[0])
    texts = (
        ["--reason=p1c0=Usage", "--reason=p1c2=Usage"],
        ["--reason=p2c0=Usage", "--set=publish_names=true"],
    )
    grant(office, *texts)
    telco, shop = (PartyFolder(office.root / name).config.datasets["d"].aliases for name in ("telco", "shop"))
    words = {f"telco.{telco[name]}": "Usage" for name in ("p1c0", "p1c2")}
    words |= {f"shop.{shop['p2c0']}": "Usage", f"shop.{shop['p2c1']}": "shop.p2c1"}
    expected = expected_reasons(
        clear, lambda name: words.get(name, by_party(name) if model == "inner" else name)
    )
    assert any("Usage" in row for row in expected)
    assert reasons_in(explain(office, model)[0]) == expected
    online = [office.score(model, request)["reasons"] for request in requests]
    assert online == [expected[row] for row in np.flatnonzero(rows)[:5]]


def test_python_gives_reasons_and_names_the_remedy_for_contributions(office):
    federation = Party.open(office.bank).connect("telco:d", "shop:d", id="id")
    found = SecureBoostClassifier.load(federation, "left").explain(ASKED.drop(columns="y"))
    assert found.reasons(2) == expected_reasons(explain(office, "clear-left")[0], by_party, 2)
    with pytest.raises(RefusedError, match="share --for explain"):
        _ = found.contributions


def test_one_person_whose_year_is_spent_holds_up_nobody_else(office):
    first, second = requests_for(
        pool(FRAMES)[FRAMES[0].columns].sort_values("id")[lambda f: ~f.id.isin(ASKED.id)].tail(2)
    )
    cli("policy", office.root / "shop", "d", "--with=bank", "--set=max_scores_per_person=2")
    replies = [office.post("left", first) for _ in range(3)]
    assert [status == 200 for status, _ in replies] == [True, True, False]
    assert "grant of shop" in str(replies[-1])
    assert office.post("left", second)[0] == 200


@contextlib.contextmanager
def online(office, name):
    folder = PartyFolder(office.bank)
    model = ModelStore(folder).load(name)
    request = requests_for(pool(FRAMES).head(1))[0]
    with connect(folder, peers_of(model, [])) as connection:
        yield (
            Session(model, connection),
            connection.links,
            make_query(model, [request["id"]], request["features"], 9),
        )


def test_a_peer_holds_its_own_grant_whatever_the_caller_asks(office):
    unbounded = mock.patch.object(Wording, "withholding", [])
    with unbounded, pytest.raises(RefusedError, match="'explain'"):
        explain(office, "classes")
    with unbounded, online(office, "classes") as (session, _, query), pytest.raises(RefusedError):
        session.score([query])

    def arrange_by_column(self, wording, join):
        self._links[0].tell(wire.Arrange(groups=[3, 3], reasons=range(6)))
        self._links[0].receive()

    with (
        mock.patch.object(SealedScores, "arrange", arrange_by_column),
        pytest.raises(RefusedError, match="groups"),
    ):
        explain(office, "classes")
    with online(office, "classes") as (session, links, query):
        session.score([query])
        links[0].tell(wire.Infer())
        with pytest.raises(RefusedError, match="without new ids"):
            links[0].receive()
    with online(office, "classes") as (session, _, query), mock.patch.object(session, "_reword"):
        grant(office, ["--reason=p1c0=Usage"])
        with pytest.raises(RefusedError, match="present wording"):
            session.score([query])


def test_own_curves_need_no_purpose_and_a_peers_need_it_everywhere(office):
    def assert_same(*arguments):
        found, clear = (pd.DataFrame(cli("curves", *each, "--json").json["curves"]) for each in arguments)
        assert len(clear) > 5
        pd.testing.assert_frame_equal(found, clear, atol=1e-3)

    def hand(model):
        cli(
            "curves",
            office.bank,
            "--model",
            model,
            "--for=shop",
            "--out",
            out := office.root / f"{model}.json",
        )
        return office.root / "shop", "--from", out

    with openings() as seen:
        assert_same(*((office.bank, "--model", model) for model in ("card", "clear-card")))
    assert [values.shape[-1] for values in seen.pop("curves")] == [3]
    assert set(seen) == {"mean score"}
    with pytest.raises(InputError, match="ensemble additive"):
        cli("curves", office.bank, "--model=inner")
    grant(office, shop=["--for=explain"])
    with pytest.raises(RefusedError, match=r"telco.*share --for explain"):
        hand("card")
    grant(office, ["--for=explain"], ["--for=explain"])
    assert_same(hand("card"), hand("clear-card"))
