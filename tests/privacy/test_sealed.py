"""The sealed mode between real services: what it opens, and what its messages and files show."""

import ast
import io
import itertools
import json
import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from secureboost.active.training.checkpoint import CheckpointFile
from secureboost.crypto.mpc import parties as sharing
from secureboost.crypto.mpc.words import Words
from secureboost.crypto.ot import silent
from secureboost.crypto.paillier.public import PublicKey
from secureboost.errors import RefusedError
from secureboost.party.folder import PartyFolder
from secureboost.protocol import messages
from secureboost.protocol.modes import MODES, Fact
from secureboost.sealed.plan import MetricPlan, Plan
from secureboost.sealed.widths import FRACTION
from secureboost.transport import federation_pb2 as wire
from tests.faults.shortcuts import after_round, press_ctrl_c
from tests.manual import ROOT
from tests.privacy.recorded import RecordedParties, as_bytes, kind_of, plan_for, stored_bytes
from tests.privacy.test_secrets import THRESHOLD, WORDS, found, marked_frames, spellings
from tests.privacy.watched import (
    SEALED,
    added,
    secrets_used,
    share_all,
    since,
    stored_trees,
    trust_each_other,
    watch,
)

ROWS = 256
IDS = [f"{number:03d}" for number in range(ROWS)]
# Standard deviations. Chance reaches this less than once in 10**11 tries.
UNLIKELY = 7

OPENED = {
    "tree shape": Fact.SHAPES,
    "split": Fact.LOOKUP_TABLE,
    "categories": Fact.LOOKUP_TABLE,
    "overflow": Fact.OVERFLOW,
    "metric": Fact.METRICS,
    "total gain": Fact.METRICS,
    "score baseline": Fact.BASELINE,
    "scores": Fact.SCORES,
    "reasons": Fact.REASONS,
}
# Every field that travels in the clear, by what it tells. None is for those that follow from no row's values.
IN_THE_CLEAR = {
    Fact.IDS: "ids left_join",
    Fact.PLAN: "model max_bin max_depth outputs model_rounds summed_rounds rounds number",
    Fact.COLUMNS: "alias aliases bins categorical",
    Fact.SHAPES: "gaps",
    Fact.STEPS: "plan features",
    Fact.PARTNERS: "peers group party apart",
    None: "dataset run tag kept mode cipher key_bits purposes modes snapshot table_time id_columns "
    "groups reasons",
}


def scenario(seed, fraction, columns=(0, 1)):
    """Frames whose best tree has its root at telco and both children at shop, and each row's secrets.

    About `fraction` of the rows go right at each node, and about as many have the label 1.
    """
    random = np.random.default_rng(seed)
    bits = random.random((5, ROWS)) < fraction
    root, child = bits[1 + columns[0]], bits[3 + columns[1]]
    labels = random.random(ROWS) < np.array([[0.02, 0.35], [0.65, 0.98]])[root * 1, child * 1]
    tables = {"x": bits[0], "y": labels}, {"a": bits[1], "b": bits[2]}, {"c": bits[3], "d": bits[4]}
    frames = [pd.DataFrame(table).astype(int).assign(id=IDS) for table in tables]
    return frames, {"labels": labels, "telco's bins": root, "shop's bins": child}


LOW, HIGH = scenario(1, 0.3), scenario(2, 0.7, (1, 0))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with RecordedParties(tmp_path_factory.mktemp("three"), ("telco", "shop")) as parties:
        trust_each_other(parties)
        yield parties


@pytest.fixture(scope="module")
def low(three):
    return watch(three, "low", LOW[0], "--reg-lambda=0")


@pytest.fixture(scope="module")
def high(three):
    return watch(three, "high", HIGH[0], "--learning-rate=0.1", "--reg-lambda=0.1", "--subsample=0.9")


@pytest.fixture(scope="module")
def faulty(three):
    """The control for sizes and for stored shares: a smaller tree, and no draw from the common seed."""
    with patch.object(sharing._PassiveParty, "_draw", lambda _, __, shape, width: Words.zeros(shape, width)):
        return watch(three, "faulty", LOW[0], "--gamma=40")


@pytest.fixture(scope="module")
def varied(three):
    """Each party owns a node, the passive ones on text, and the rows are joined left."""
    codes = np.random.default_rng(0).integers(0, 4, (3, ROWS))
    high = codes > 1
    labels = 9 * high[0] + np.where(high[0], high[1], high[2])
    frames = [pd.DataFrame({"id": IDS, "x": codes[0], "y": labels + 0.5})]
    frames += [pd.DataFrame({"id": IDS, "kind": np.array(list("pqrs"))[each]})[5:] for each in codes[1:]]
    return watch(three, "varied", frames, "--join=left", "--validation-fraction=0.2", reasons=True)


def fields_of(message):
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from fields_of(each)
        elif field.name != "blob" and not field.name.endswith("_left"):
            yield field.name


def test_all_that_is_opened_or_sent_in_the_clear_is_the_threat_models_table(varied):
    assert {purpose for _, purpose, _ in varied.learned} == set(OPENED)
    fact_of = {name: fact for fact, names in IN_THE_CLEAR.items() for name in names.split()}
    told = {(party > 0, OPENED[purpose]) for party, purpose, _ in varied.learned}
    for message, received in itertools.chain(*varied.links["telco"], *varied.links["shop"]):
        names = set(fields_of(message))
        assert names <= fact_of.keys(), "Say what this field tells, here and in docs/sealed.md."
        # The active party's requests name the aliases, which their owner knows.
        told |= {(received, fact_of[name]) for name in names - {"aliases"} if fact_of[name]}
    assert {fact for _, fact in told} == MODES["sealed"].reveals
    assert all(fact.role in ("every party", "passive" if passive else "active") for passive, fact in told)


def test_each_party_is_told_the_shape_and_only_its_own_splits(varied):
    owners = varied.trees[0][0].party
    assert sorted(owners[:3]) == [0, 1, 2]
    for party in range(3):
        learned = {
            wanted: [values for who, purpose, values in varied.learned if (who, purpose) == (party, wanted)]
            for wanted in OPENED
        }
        assert (np.concatenate(learned["tree shape"]) - 1).tolist() == owners[:3]
        assert [len(each) for each in learned["split"] + learned["categories"]] == [1] * (1 + (party > 0))
        assert [len(each) for each in learned["scores"]] == [ROWS, 60] * (party == 0)
        assert [record >= 0 for record in varied.trees[party][0].record] == [each == party for each in owners]


def test_the_page_lists_every_opening_in_the_source_and_all_of_both_plans():
    named = set(re.findall(r"`([\w ]+)`", (ROOT / "docs/sealed.md").read_text()))
    sources = [file.read_text() for file in ROOT.glob("secureboost/**/*.py")]
    purposes = {
        ast.literal_eval(node.args[-1])
        for text in sources
        if "crypto.mpc import" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        and re.search(r"\b(open|open_rounded|_open_to)$", ast.unparse(node.func))
        and isinstance(node.args[-1], ast.Constant)
    } | set(re.findall(r'PURPOSE = "(.*)"', "".join(sources)))
    assert purposes >= OPENED.keys()
    assert not {*purposes, *Plan.model_fields, *MetricPlan.model_fields} - {"version", *named}


def sizes(run):
    return {
        link: [(kind_of(each), each.ByteSize()) for each in sent] for link, sent in run.exchanged().items()
    }


def test_other_data_with_the_same_shapes_gives_messages_of_the_same_sizes(low, high, faulty):
    assert low.trees[0][0].party == high.trees[0][0].party == [1, 2, 2, -1, -1, -1, -1]
    splits = [
        [values.tolist() for _, purpose, values in run.learned if purpose == "split"] for run in (low, high)
    ]
    assert all(one != other for one, other in zip(*map(sorted, splits), strict=True))
    assert sizes(low) == sizes(high)
    assert faulty.trees[0][0].party == [1, -1, -1] and sizes(faulty) != sizes(low)


def relation(blobs, secret):
    """The strongest correlation, in deviations, of a bit for each row with any stretch of the blobs' ends."""
    data = b"".join(blob[-512:] for blob in blobs)
    stretches = np.ndarray((ROWS // 64, len(data) - ROWS // 8), np.uint64, data, strides=(8, 1))
    counts = secret.sum(), ROWS - secret.sum()
    means = [
        np.bitwise_count(stretches & np.packbits(rows).view(np.uint64)[:, None]).sum(0) / count
        for rows, count in zip((secret, ~secret), counts, strict=True)
    ]
    return np.abs(means[0] - means[1]).max() / np.sqrt(ROWS / 4 / np.prod(counts))


def difference(first, second):
    """The most, in deviations, by which two runs' blobs at the same place differ in their numbers of ones.

    Whatever its layout, an unmasked secret would show here, since the two runs' secrets lean opposite ways.
    """
    ones = [
        np.array(
            [np.bitwise_count(np.frombuffer(blob, np.uint8)).sum(dtype=np.int64) for blob in run.blobs()]
        )
        for run in (first, second)
    ]
    return np.max(np.abs(ones[0] - ones[1]) / np.sqrt([4 * len(blob) for blob in first.blobs()]))


def test_the_traffic_shows_no_label_bin_or_path(low, high):
    for run, (_, secrets) in (low, LOW), (high, HIGH):
        in_a_leaf = secrets["telco's bins"] == secrets["shop's bins"]
        assert all(relation(run.blobs(), secret) < UNLIKELY for secret in (*secrets.values(), in_a_leaf))
    assert difference(low, high) < UNLIKELY


def test_it_shows_them_once_the_choices_of_the_ots_are_not_masked(three, high):
    with patch.object(silent, "random_choices", lambda count: np.zeros(count, np.bool_)):
        bare = watch(three, "bare", LOW[0], "--reg-lambda=0")
    assert all(relation(bare.blobs(), secret) > UNLIKELY for secret in LOW[1].values())
    assert difference(bare, high) > UNLIKELY


def shown_by_some(run):
    """The stored numbers of which fewer than all parties' shares give the top or the bottom 32 bits."""
    parties = range(len(run.trees))
    return [
        (field, some)
        for field in ("weight", "cover", "gain")
        for size in parties[1:]
        for some in itertools.combinations(parties, size)
        for rest in [run.stored(field) - run.stored(field, some)]
        if (np.abs(rest) < 1 << 32).any() or not (rest & (1 << 32) - 1).all()
    ]


def test_stored_shares_are_uniform_unless_all_parties_add_theirs_up(low, high, faulty):
    leaves = low.stored("weight")[3:] / 2**FRACTION
    margins = np.unique(np.log(low.scores / (1 - low.scores)).round(5))
    np.testing.assert_allclose(np.diff(margins), np.diff(np.sort(leaves)), atol=1e-4)
    assert not shown_by_some(low) and not shown_by_some(high)
    assert ("weight", (0, 1)) in shown_by_some(faulty)


def repeated(used):
    return {kind for kind, words in used.items() if len(np.unique(joined := np.hstack(words))) < len(joined)}


def test_no_secret_pad_or_seed_is_used_twice_across_threads_runs_and_resumes(three):
    share_all(three, "same", LOW[0])
    options = *SEALED, "--objective=reg:squarederror", "--max-depth=1", "--threads=2", "--subsample=0.7"
    first = len(three.transcripts["telco"])

    def train(model, *more):
        three.train(LOW[0][0], "same", model, *options, *more)

    with secrets_used() as used:
        # The commands redirect the output too, and two threads would not put it back.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), ThreadPoolExecutor() as threads:
            list(threads.map(train, ["one", "other"]))
        with after_round(1, press_ctrl_c):
            train("resumed", "--n-estimators=2")
        train("resumed", "--n-estimators=2", "--resume")
        three.predict(LOW[0][0], "resumed")
    first_trees = [added(stored_trees(three, model), "weight")[:3] for model in ("one", "other", "resumed")]
    assert first_trees[0].all() and len(np.unique(first_trees, axis=0)) == 1
    used["16 bytes of a message"] = [
        np.frombuffer(message.blob[:16], np.uint64).sum(keepdims=True)
        for transcript in three.transcripts["telco"][first:]
        for message, _ in since(transcript, "seal")
        if len(message.blob) >= 16
    ]
    # A draw for a few bits keeps its whole words, so none of these is short enough to repeat by chance.
    assert len(used) == 7 and not repeated(used)

    with patch.object(os, "urandom", lambda size: b"\7" * size), secrets_used() as stuck:
        train("stuck")
        three.predict(LOW[0][0], "resumed")
    assert len(repeated(stuck)) == 6


@pytest.fixture(scope="module", params=["lattice", "paillier"])
def marked(request, parties):
    """A lone passive party, whose columns have no gaps. Each child lacks a bin of the root's column."""
    with patch.object(CheckpointFile, "remove", lambda _: None):
        options = "--objective=reg:squarederror", f"--cipher={request.param}", "--base-score=0.123"
        run = watch(parties, request.param, marked_frames(), *options)
    assert len(np.unique(run.scores)) == 4
    return request.param, run


def received_by(run, passive):
    return as_bytes(message for each in run.links["telco"] for message, side in each if side == passive)


def test_a_lone_passive_partys_stored_shares_are_uniform_too(marked):
    assert not shown_by_some(marked[1])


def test_passive_values_and_names_never_reach_the_active_party(parties, marked):
    markers = [*(word.encode() for word in WORDS), *spellings(THRESHOLD)]
    received = received_by(marked[1], passive=False)
    assert b"f2" in received and not found(markers, received + marked[1].said.encode())
    assert not found([*markers, struct.pack("<f", THRESHOLD)], stored_bytes(parties.bank))
    assert len(found(markers, stored_bytes(parties.root / "telco" / "shares"))) == 4


def sums_and_shares(run):
    shares = [np.hstack([each.words.low.ravel() for each in run.sums[party]]) for party in (0, 1)]
    spare = np.uint64(64 - run.sums[0][0].width)
    return (shares[0] + shares[1] << spare).view(np.int64) >> np.int64(spare), np.array(shares) << spare


def test_no_party_receives_or_stores_a_weight_a_gain_or_a_sum(parties, marked):
    run = marked[1]
    numbers = np.hstack([run.stored("weight"), run.stored("gain"), sums_and_shares(run)[0]])
    # Round numbers, such as sums of hessians here, could occur by chance.
    numbers = {number for number in numbers.tolist() if number % (1 << 12) and abs(number) > 1 << 16}
    patterns = [struct.pack(order, number) for number in numbers for order in ("<q", ">q")]
    patterns += [b"%c%d," % (before, number % 2**64) for number in numbers for before in b"[, "]
    for passive, folder in (True, parties.root / "telco"), (False, parties.bank):
        assert not found(patterns, received_by(run, passive) + stored_bytes(folder))
    assert (
        len(found(patterns, json.dumps([*(each % 2**64 for each in numbers), 0]).encode()))
        == len(numbers)
        > 9
    )


def test_an_empty_bins_sum_has_fresh_shares_like_any_other(marked):
    sums, shares = sums_and_shares(marked[1])
    empty = shares[:, sums == 0]
    assert empty.shape[1] >= 10 and empty.all() and len(np.unique(empty)) == empty.size
    long = [blob for blob in marked[1].blobs() if len(blob) % 512 == 0]
    pieces = [blob[at : at + 512] for blob in long for at in range(0, len(blob), 512)]
    assert len(set(pieces)) == len(pieces) > 20 and all(any(piece[8:]) for piece in pieces)


def test_both_logs_name_the_mode_the_cipher_the_key_size_and_the_peer(parties, marked):
    cipher = marked[0]
    for name, peer in ("bank", "telco"), ("telco", "bank"):
        (entry,) = (each for each in parties.log(name, "train") if each["model"] == cipher)
        assert (entry["mode"], entry["cipher"], entry["peer"]) == ("sealed", cipher, peer)
        assert entry.get("key_bits") == (2048 if cipher == "paillier" else None)
        assert entry["fingerprint"] == PartyFolder(parties.root / peer).fingerprint


def test_a_short_key_is_refused_whether_or_not_it_was_announced(parties, same_key):
    frames = marked_frames()
    share_all(parties, "keys", frames)
    with parties.dial() as link, pytest.raises(RefusedError, match="2048 or 3072 bits"):
        messages.ask_each([link], [plan_for(frames[0], "keys", mode="sealed", key_bits=1024)], wire.Accepted)

    def train(*options):
        parties.train(
            frames[0][["id", "y"]], "keys", "keys", *SEALED, "--objective=reg:squarederror", *options
        )

    with (
        patch.object(PublicKey, "to_bytes", lambda _: b"\xff" * 128),
        pytest.raises(RefusedError, match="sizes"),
    ):
        train("--cipher=paillier")
    with pytest.raises(RefusedError, match="not of the size that the run announced"):
        train("--key-bits=3072")
