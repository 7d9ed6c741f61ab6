"""The page's tables. Each yields its header and then a function for each row, which may lack its results."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from benchmarks import counts, everyday, growth, link, rivals, sealed
from benchmarks.results import Results
from benchmarks.shapes import CREDIT_1, CREDIT_2, SHAPES, Shape

Row = Sequence[object]
Table = Iterator[Row | Callable[[], Row]]
_KERNELS = {"best": "IFMA", "portable": "portable"}


def number(value: float) -> str:
    """Three significant digits, or two below one."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.{3 if value >= 1 else 2}g}".rstrip(".")


def ours(results: Results, shape: Shape, mode: str, kernel: str = "best") -> dict[str, float]:
    return results[f"training/{shape.name}/secureboost/{kernel}/{mode}"]


def theirs(results: Results, shape: Shape, scheme: str) -> dict[str, float]:
    return results[f"training/{shape.name}/secretflow/{scheme}"]


def machine(results: Results) -> Table:
    yield "Processor", "Cores", "SecretFlow"
    versions = ", ".join({facts["version"] for facts in results.values() if "version" in facts})
    for processor, cores in sorted({(facts["processor"], facts["cores"]) for facts in results.values()}):
        yield processor, cores, versions


def shapes(_results: Results) -> Table:
    yield "Shape", "Rows", "Features, active + passive", "Depth"
    for shape in SHAPES:
        yield shape.name, f"{shape.rows:,}", f"{shape.active} + {shape.passive}", shape.depth


def on_lattice(results: Results) -> Table:
    def row(name: str, mode: str, shape: Shape) -> Row:
        run = results[f"sealed/{shape.name}/secureboost/{mode}"]
        ou = results[f"sealed/{shape.name}/secretflow/ou"]["seconds"]
        return name, shape.name, run["seconds"], run["mb"], ou, _times(ou / run["seconds"])

    yield "Mode", "Shape", "s a tree", "MB a tree", "Its OU, s a tree", "Against its OU"
    for name, (mode, _) in sealed.VARIANTS.items():
        yield from (partial(row, name, mode, shape) for shape in SHAPES)


def sealed_others(results: Results) -> Table:
    def row(work: str, case: str, own: str, other: str, fact: str = "seconds") -> Row:
        mine, its = (results[f"sealed/{case}/{system}"][fact] for system in (own, other))
        return work, mine, its, _times(its / mine)

    yield "Seconds", "`sealed`", "SecretFlow", "Ratio"
    for shape, rival, name in (
        *((shape, "paillier", "its Paillier") for shape in SHAPES),
        (CREDIT_2, "ss-xgb", "its SS-XGB on Cheetah"),
    ):
        work = f"A tree on {shape.name}, against {name}"
        yield partial(row, work, shape.name, "secureboost/sealed", f"secretflow/{rival}")
    work = "Predict 100,000 rows with 10 trees"
    yield partial(row, work, "prediction", "secureboost", "secretflow", "predict_seconds")


def published(results: Results) -> Table:
    def row(shape: Shape) -> Row:
        fact, *others = sealed.PUBLISHED[shape]
        sizes = f"{shape.active} + {shape.passive}", shape.bins, shape.depth
        unit = "MB" if fact == "mb" else "s"
        return shape.name, *sizes, f"{unit} a tree", results[f"published/{shape.name}"][fact], *others

    yield "Shape", "Features", "Bins", "Depth", "Unit", "`sealed`", "Squirrel", "AnonGBDT"
    yield from (partial(row, shape) for shape in sealed.PUBLISHED)


def their_training(results: Results) -> Table:
    def row(shape: Shape) -> Row:
        return shape.name, *(theirs(results, shape, scheme)["seconds"] for scheme in rivals.SCHEME_TREES)

    yield "Shape", "Its Paillier, s a tree", "Its OU, s a tree"
    yield from (partial(row, shape) for shape in SHAPES)


def training(results: Results) -> Table:
    def row(kernel: str, mode: str, shape: Shape) -> Row:
        path, seconds = _KERNELS[kernel], ours(results, shape, mode, kernel)["seconds"]
        ratios = [_times(theirs(results, shape, each)["seconds"] / seconds) for each in rivals.SCHEME_TREES]
        return path, f"`{mode}`", shape.name, seconds, *ratios

    yield "Path", "Mode", "Shape", "s a tree", "Against its Paillier", "Against its OU"
    yield from (partial(row, k, mode, shape) for k in _KERNELS for mode in rivals.MODES for shape in SHAPES)


def others(results: Results) -> Table:
    def row(work: str, mine: tuple[str, ...], other: tuple[str, str]) -> Row:
        own, its = sum(results[mine[0]][fact] for fact in mine[1:]), results[other[0]][other[1]]
        return work, own, its, _times(its / own)

    predicted, aligned, rr22 = "prediction/secureboost", "alignment/secureboost", "alignment/secretflow/rr22"
    scored, training = ("prediction/secretflow", "predict_seconds"), f"training/{CREDIT_1.name}"
    kkrt, seconds = ("alignment/secretflow/kkrt", "seconds"), (aligned, "seconds")
    yield "Work", "SecureBoost", "SecretFlow", "Ratio"
    for case in (
        ("Predict 100,000 rows with 10 trees, `blind`, s", (predicted, "predict_seconds"), scored),
        ("The same, aligning first, s", (predicted, "predict_seconds", "align_seconds"), scored),
        ("Align a million ids a side, against RR22, s", seconds, (rr22, "seconds")),
        ("The same, against KKRT, s", seconds, kkrt),
        ("The same, against RR22, MB", (aligned, "mb"), (rr22, "mb")),
        (
            "MB a tree on Credit 1, `blind`, against its Paillier",
            (f"{training}/secureboost/best/blind", "mb"),
            (f"{training}/secretflow/paillier", "mb"),
        ),
    ):
        yield partial(row, *case)


def limit(results: Results) -> Table:
    def row(mode: str, shape: Shape) -> Row:
        products, run = results[f"counts/{shape.name}/{mode}"]["products"], ours(results, shape, mode)
        microseconds, busy = results["counts/kernel"]["microseconds"], run["cpu_seconds"] / run["seconds"]
        least, busy = products * microseconds / 1e6 / run["cores"], busy / run["cores"]
        fractions = f"{least / run['seconds']:.0%}", f"{busy:.0%}"
        return f"`{mode}`", shape.name, products / 1e6, microseconds, least, *fractions

    yield "Mode", "Shape", "Million products", "µs each", "Limit, s", "Limit over measured", "Cores busy"
    yield from (partial(row, mode, shape) for mode in rivals.MODES for shape in SHAPES)


def slow_link(results: Results) -> Table:
    def row(mode: str, shape: Shape) -> Row:
        run, compute = results[f"link/{shape.name}/{mode}"], ours(results, shape, mode)["steady_seconds"]
        trips, transfer = results[f"counts/{shape.name}/{mode}"]["round_trips"], run["mb"] * 8 / link.MEGABITS
        return f"`{mode}`", shape.name, run["mb"], transfer, compute, trips, run["steady_seconds"]

    yield "Mode", "Shape", "MB", "Transfer, s", "Compute, s", "Round trips", "Measured, s"
    yield from (partial(row, mode, shape) for mode in rivals.MODES for shape in link.LINK_SHAPES)


def round_trips(results: Results) -> Table:
    def row(mode: str) -> Row:
        return f"`{mode}`", *(results[f"counts/depth {d}/{mode}"]["round_trips"] for d in counts.DEPTHS)

    yield "Round trips a tree", *(f"Depth {depth}" for depth in counts.DEPTHS)
    yield from (partial(row, mode) for mode in rivals.MODES)


def scaling(results: Results) -> Table:
    def row(name: str, shape: Shape) -> Row:
        seconds = results[f"scaling/{name}"]["seconds"]
        ratio = seconds / results["scaling/base"]["seconds"]
        return f"{shape.rows:,}", shape.passive, seconds, _times(ratio)

    yield "Rows", "Passive features", "s a tree", "Against the first"
    yield from (partial(row, *case) for case in {"base": growth.BASE, **growth.SCALED}.items())


def memory(results: Results) -> Table:
    def row(work: str, case: str) -> Row:
        return work, *map(number, results[case]["peak_mb"])

    def quarters() -> Row:
        by_party = zip(*results["memory/trees"]["quarters_mb"], strict=True)
        work = f"Each quarter of {growth.LONG_TREES} trees on {growth.LONG.rows:,} rows"
        return work, *(", ".join(map(number, party)) for party in by_party)

    yield "Work", "Active party, MB", "Passive party, MB"
    for mode in rivals.MODES:
        yield partial(row, f"A million rows, 10 + 50 features, `{mode}`", f"memory/million/{mode}")
    for own, other in growth.ID_COUNTS:
        yield partial(row, f"Align {own:,} ids with {other:,}", f"memory/ids/{own}/{other}")
    yield quarters


def jobs(results: Results) -> Table:
    def row(name: str) -> Row:
        sizes = [results[f"everyday/{name}/{size}"] for size in everyday.SIZES]
        return name, *(facts.get(way, "") for way in ("command", "python") for facts in sizes)

    yield "Seconds", "Command, small", "Command, large", "Python, small", "Python, large"
    yield from (partial(row, name) for name in (*everyday.JOBS, "Simulate", "Audit", "Read"))


def start_up(results: Results) -> Table:
    def run(position: int, name: str) -> Row:
        facts = results["everyday/compile"]["runs"][position]
        return f"The {name} small `simulate`, which compiles {facts['compiled']} functions", facts["seconds"]

    yield "Start-up", "Seconds"
    yield lambda: ("`secureboost --help`", results["everyday/start"]["command"])
    yield lambda: ("Import `SecureBoostClassifier`", results["everyday/start"]["python"])
    yield from (partial(run, *case) for case in enumerate(("first", "second")))


def _times(ratio: float) -> str:
    return f"{number(ratio)}x"
