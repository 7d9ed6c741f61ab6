"""The sealed mode, and blind on the lattice: beside SecretFlow, and on published shapes."""

from benchmarks import link, rivals
from benchmarks.bench import Bench
from benchmarks.results import Facts
from benchmarks.shapes import CREDIT_1, CREDIT_2, SHAPES, Shape

VARIANTS = {"`sealed`": ("sealed", "lattice"), "`blind --cipher lattice`": ("blind", "lattice")}
# With the seconds or MB a tree that the slides in Tencent/PowerFL-AnonGBDT give for Squirrel and AnonGBDT.
PUBLISHED = {
    Shape("50,000 rows", 50_000, 8, 7, bins=8): ("seconds", 6.0, 3.9),
    Shape("200,000 rows", 200_000, 8, 7, bins=8): ("seconds", 11.1, 9.7),
    (SLOW := Shape("140,000 rows, slow link", 140_000, 7, 16, depth=4, bins=10)): ("seconds", 40.0, 66.9),
    Shape("100,000 rows", 100_000, 10, 10, depth=4, bins=16): ("mb", 310.0, ""),
}
_SLOW_ROUND_TRIP_MS, _PUBLISHED_TREES = 20, 3


def sealed(bench: Bench) -> None:
    for shape in SHAPES:
        for mode, cipher in VARIANTS.values():
            bench.measure(
                f"sealed/{shape.name}/secureboost/{mode}", _train, bench, shape, rivals.TREES, mode, cipher
            )
        for scheme, trees in rivals.SCHEME_TREES.items():
            bench.measure(
                f"sealed/{shape.name}/secretflow/{scheme}", rivals.theirs, bench, shape, scheme, trees
            )
    bench.measure(f"sealed/{CREDIT_2.name}/secretflow/ss-xgb", _ss_xgb, bench)
    bench.measure("sealed/prediction/secureboost", rivals.our_prediction, bench, "sealed")
    bench.measure(
        "sealed/prediction/secretflow", rivals.theirs, bench, CREDIT_1, "ou", bench.trees(rivals.TREES)
    )


def published(bench: Bench) -> None:
    for shape in PUBLISHED:
        if shape is SLOW:
            case = link.train, bench, shape, "sealed", _PUBLISHED_TREES, _SLOW_ROUND_TRIP_MS
        else:
            case = bench.train, shape, _PUBLISHED_TREES, "sealed"
        bench.measure(f"published/{shape.name}", *case)


def _train(bench: Bench, shape: Shape, trees: int, mode: str, cipher: str) -> Facts:
    return bench.train(shape, trees, mode, options=[f"--cipher={cipher}"])


def _ss_xgb(bench: Bench) -> Facts:
    return bench.secretflow("secretflow_ss_xgb.py", *bench.files(CREDIT_2), 2, CREDIT_2.depth).facts
