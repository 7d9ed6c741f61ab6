"""One passive service: several callers, requests past its limits, and what its refusals say."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import grpc
import pytest

from secureboost import limits
from secureboost.active.connection import parse_peers
from secureboost.active.examples import read_examples
from secureboost.active.observer import Observer
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.errors import InputError, LinkError, RefusedError
from secureboost.options import ExampleOptions, TrainingOptions
from secureboost.party.trust import target
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.client import open_channel
from secureboost.transport.link import METHOD, PROTOCOL_VERSION, SERVICE, VERSION_HEADER
from tests.faults.shortcuts import await_idle, sending
from tests.faults.world import World
from tests.manual import ROOT
from tests.parties import OPEN_TERMS, cli

ALIGN = {"dataset": "d", "ids": 100, "peers": 1}
PLAN = {
    **{
        "align": ALIGN,
        "run": "a" * 32,
        "model": "m",
        "mode": "blind",
        "cipher": "paillier",
        "key_bits": 2048,
        "aliases": ["f1"],
    },
    **{"max_bin": 4, "max_depth": 2, "outputs": 1, "model_rounds": 1, "summed_rounds": 1},
}


@pytest.fixture(scope="module")
def served(tmp_path_factory, quickly):
    """The telco serves an insurer too."""
    with World(tmp_path_factory.mktemp("served")) as world:
        insurer, telco = world.root / "insurer", world.root / "telco"
        cli("init", insurer, "--name=insurer")
        cli("trust", insurer, telco / "identity.pem", f"--address={world.address}")
        cli("trust", telco, insurer / "identity.pem")
        terms = [f"--set={term}" for term in OPEN_TERMS]
        cli("share", telco, "d", world.root / "telco-d.csv", "--id=id", "--with=insurer", *terms)
        yield world


def ask(world, request, caller="bank"):
    with world.dial(caller) as (link,):
        link.tell(request)
        return link.expect(wire.Accepted, wire.Done, wire.Offer)


def test_jobs_of_several_peers_run_at_once_and_stay_apart(served):
    options = TrainingOptions(n_estimators=2, max_depth=2, max_bin=4, threads=1)
    examples = read_examples(
        served.write("labels", served.frame), ["id"], "y", ExampleOptions(), options, "utf-8"
    )
    jobs = [
        make_job(served.folder(party), examples, parse_peers(["telco:d"]), name, options, Observer())
        for party in ("bank", "insurer")
        for name in ("one", "two")
    ]
    all_in_training = threading.Barrier(len(jobs), timeout=120)

    def meet(_, message):
        if message.HasField("begin"):
            all_in_training.wait()
        return [message]

    with sending(meet), ThreadPoolExecutor(len(jobs)) as pool:
        models = list(pool.map(train, jobs))
    assert len({model.part.forest.model_dump_json() for model in models}) == 1
    with pytest.raises(RefusedError, match="no part of this model"):
        ask(served, wire.Predict(align=ALIGN, run=models[0].part.run, mode="blind"), "insurer")


def test_a_job_past_the_limit_is_refused_until_one_ends(served):
    await_idle()
    with ExitStack() as stack:
        for caller in ["bank", "insurer"] * 2:
            (link,) = stack.enter_context(served.dial(caller))
            link.tell(wire.Align(**ALIGN))
            link.expect(wire.Accepted)
        with pytest.raises(LinkError, match=r"telco is busy: it runs 4 jobs.*max_jobs"):
            served.align()
    await_idle()
    assert served.align() > 90


@pytest.mark.parametrize(
    "change",
    [
        {"align": ALIGN | {"ids": limits.MAX_ROWS + 1}},
        {"align": ALIGN | {"peers": limits.MAX_PEERS + 1}},
        {"max_bin": limits.MAX_BINS + 1},
        {"max_depth": limits.MAX_DEPTH + 1},
        {"outputs": limits.MAX_CLASSES + 1},
        {"model_rounds": limits.MAX_ROUNDS + 1},
        {"key_bits": 1024},
        {"key_bits": 1 << 20},
    ],
    ids=str,
)
def test_a_plan_past_a_limit_is_refused_in_the_first_reply(served, change):
    assert ask(served, wire.Train(**PLAN)).ids == len(served.theirs[0])
    with pytest.raises(RefusedError, match=r"past the limits|2048 or 3072"):
        ask(served, wire.Train(**PLAN | change))


@pytest.mark.parametrize("option", ["max-depth=13", "max-bin=1025", "n-estimators=10001", "key-bits=4096"])
def test_an_option_past_a_limit_is_refused_before_any_message(served, option):
    named = option.partition("=")[0].replace("-", "_")
    with sending(lambda *_: pytest.fail("a message was sent")), pytest.raises(InputError, match=named):
        served.fit(f"--{option}")


@pytest.mark.parametrize(
    ("size", "compression", "code"),
    [(limits.FRAME_BYTES + 100, None, "RESOURCE_EXHAUSTED"), (100, grpc.Compression.Gzip, "UNIMPLEMENTED")],
)
def test_grpc_refuses_large_and_compressed_frames(served, size, compression, code):
    to = target(served.folder("bank"), "telco")
    with patch("secureboost.transport.channel._COMMON", []), open_channel(to) as channel:
        converse = channel.stream_stream(f"/{SERVICE}/{METHOD}", wire.Frame.SerializeToString)
        headers = ((VERSION_HEADER, PROTOCOL_VERSION),)
        call = converse(iter([wire.Frame(data=bytes(size))]), metadata=headers, compression=compression)
        assert call.code().name == code


@pytest.mark.parametrize("name", ["../../canary", "/canary", "a" * 32 + "/../canary", "a" * 32 + "\n", "\0"])
def test_names_from_a_peer_never_become_paths(served, name):
    await_idle()
    (served.root / "telco" / "canary.json").write_text("{}")
    before = served.files("**/*")
    for request in [
        wire.Resume(plan=wire.Train(**PLAN | {"run": name})),
        wire.Train(**PLAN | {"base_run": name}),
        wire.Train(**PLAN | {"model": name}),
        wire.Predict(align=ALIGN, run=name, mode="blind"),
        wire.Score(align=ALIGN, run=name),
        wire.Settle(dropped=[name]),
        wire.Describe(dataset=name),
    ]:
        with pytest.raises(RefusedError, match=r"hexadecimal|name is not valid|shares no data set with"):
            ask(served, request)
    assert served.files("**/*") == before


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("id,p1c0,p1c1\nMARKER,1,2\nMARKER,1,2\n", "MARKER"),
        ("id,p1c0,p1c1\n" + "".join(f"{row:06d},{row or 'MARKER'},1\n" for row in range(120)), "MARKER"),
        ("id,p1c0\n" + "".join(f"{row:06d},1\n" for row in range(120)), "p1c1"),
        ("", "telco-d.csv"),
    ],
    ids=["id", "value", "column", "path"],
)
def test_a_fault_in_a_peers_file_is_told_to_its_operator_alone(served, caplog, text, secret):
    (served.root / "telco-d.csv").write_text(text)
    # A running service would go on with its last good table.
    served.restart("telco")
    with pytest.raises(RefusedError) as caught:
        served.fit()
    served.write("telco-d", served.theirs[0])
    assert secret in caplog.text
    assert str(caught.value) == "telco refused: it met a fault of its own; its operator can read the cause"


def test_another_protocol_version_is_named(served):
    with (
        patch("secureboost.transport.client.PROTOCOL_VERSION", "99"),
        pytest.raises(RefusedError, match="telco speaks protocol version 2, and this party version 99"),
    ):
        served.fit("--retry-seconds=3600")


def test_the_manual_states_the_limits_in_force():
    page = (ROOT / "docs/limits.md").read_text()
    for name in (
        "ROWS",
        "COLUMNS",
        "BINS",
        "DEPTH",
        "ROUNDS",
        "CLASSES",
        "PEERS",
        "LEVEL_CELLS",
        "CONNECTIONS",
    ):
        assert f"| {getattr(limits, f'MAX_{name}'):,} |" in page, name
