"""The jobs that SecretFlow does too."""

from benchmarks.bench import Bench
from benchmarks.parties import LOOPBACK, PORTABLE, Hosts
from benchmarks.results import Facts
from benchmarks.shapes import CREDIT_1, SHAPES, Shape

MODES = ("blind", "classic")
TREES = 10
# SecretFlow's trees take up to minutes each.
SCHEME_TREES = {"paillier": 1, "ou": 2}
IDS = 1_000_000


def training(bench: Bench) -> None:
    for shape in SHAPES:
        _ours(bench, shape, LOOPBACK)
        for scheme, trees in SCHEME_TREES.items():
            bench.measure(f"training/{shape.name}/secretflow/{scheme}", theirs, bench, shape, scheme, trees)


def portable(bench: Bench) -> None:
    for shape in SHAPES:
        _ours(bench, shape, PORTABLE)


def prediction(bench: Bench) -> None:
    bench.measure("prediction/secureboost", our_prediction, bench, "blind")
    bench.measure("prediction/secretflow", theirs, bench, CREDIT_1, "ou", bench.trees(TREES))


def alignment(bench: Bench) -> None:
    bench.measure("alignment/secureboost", bench.align, IDS, IDS)
    for protocol in ("rr22", "kkrt"):
        bench.measure(f"alignment/secretflow/{protocol}", _their_alignment, bench, protocol)


def _ours(bench: Bench, shape: Shape, hosts: Hosts) -> None:
    for mode in MODES:
        case = f"training/{shape.name}/secureboost/{hosts.kernel}/{mode}"
        bench.measure(case, bench.train, shape, TREES, mode, hosts)


def theirs(bench: Bench, shape: Shape, scheme: str, trees: int) -> Facts:
    return bench.secretflow("secretflow_boosting.py", *bench.files(shape), scheme, trees, shape.depth).facts


def our_prediction(bench: Bench, mode: str) -> Facts:
    with bench.parties(CREDIT_1) as started:
        started.train(bench.trees(TREES), CREDIT_1.depth, f"--mode={mode}", "--cipher=lattice")
        run = started.score("predict", "--json")
    return {name: run.facts[name] for name in ("predict_seconds", "align_seconds")} | {
        "command_seconds": run.seconds
    }


def _their_alignment(bench: Bench, protocol: str) -> Facts:
    return bench.secretflow("secretflow_alignment.py", *bench.ids(IDS, IDS), protocol).facts
