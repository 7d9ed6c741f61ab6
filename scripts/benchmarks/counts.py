"""What a tree costs on any machine: modular products and round trips. Both parties run in this process."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.bench import Bench
from benchmarks.parties import DATASET, MODEL, make_folders
from benchmarks.results import Facts
from benchmarks.rivals import MODES, TREES
from benchmarks.shapes import LABEL, SHAPES, Shape
from secureboost.active.connection import PeerData
from secureboost.active.examples import read_examples
from secureboost.active.observer import Observer
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.crypto.paillier.native.ring import Ring
from secureboost.crypto.paillier.native.speed import kernel_path, measure_speed
from secureboost.options import Compute, ExampleOptions, TrainingOptions
from secureboost.party.trust import trust
from secureboost.passive.service import PassiveService
from secureboost.transport.link import Link

DEPTHS = (2, 4, 6, 8)
_DEEP = Shape("Deep", 2_000, 1, 4)
_KEY_BITS = 2048
# A square takes 3.5 of a product's 5 multiplications.
_SQUARE = 0.7
# The products that each method makes, from its arguments.
_PRODUCTS: dict[str, Callable[..., float]] = {
    "enter": lambda integers, weights, **_: len(integers) * len(weights),
    "multiply_runs": lambda totals, table, sources, bounds: bounds[-1] - bounds[0],
    "chain": lambda totals, bases, windows, terms, spacing: (
        len(totals) * (_SQUARE * len(windows) + np.count_nonzero(windows) + 32) + len(terms)
    ),
    "secret_power": lambda values, choices: len(values) * (len(choices) * (4 * _SQUARE + 1) + 15),
}


def counts(bench: Bench) -> None:
    bench.measure("counts/kernel", lambda: {"path": kernel_path(), "microseconds": measure_speed().add})
    for mode in MODES:
        for shape in SHAPES:
            bench.measure(f"counts/{shape.name}/{mode}", _count, bench, shape, mode, TREES)
        for depth in DEPTHS:
            bench.measure(f"counts/depth {depth}/{mode}", _count, bench, replace(_DEEP, depth=depth), mode, 2)


class _Tally(Observer):
    """Products are in units of one modulo n^2. A round trip is a wait for the peer that follows a send."""

    def __init__(self) -> None:
        self.products: list[float] = []
        self.round_trips: list[int] = []
        self._sent = False

    def round_done(self, *_: object) -> None:
        self.round_trips.append(0)

    @contextmanager
    def counting(self, peer: str) -> Iterator[None]:
        def multiplied(count: Callable[..., float]) -> Callable[..., None]:
            return lambda ring, *arguments, **named: self.products.append(
                count(*arguments, **named) * (ring.modulus.bit_length() / _KEY_BITS) ** 2
            )

        def turned(link: Link, sent: bool) -> None:
            if link.name == peer and self.round_trips:
                self.round_trips[-1] += self._sent and not sent
                self._sent = sent

        with ExitStack() as stack:
            for method, count in _PRODUCTS.items():
                stack.enter_context(_before(Ring, method, multiplied(count)))
            stack.enter_context(_before(Link, "_send_message", lambda link, _: turned(link, True)))
            stack.enter_context(_before(Link, "_receive_body", lambda link: turned(link, False)))
            yield


def _before(kind: type, name: str, note: Callable[..., None]) -> Any:
    method = getattr(kind, name)

    def noted(*arguments: object, **named: object) -> object:
        note(*arguments, **named)
        return method(*arguments, **named)

    return patch.object(kind, name, noted)


def _count(bench: Bench, shape: Shape, mode: str, trees: int) -> Facts:
    files, trees, tally = bench.files(shape), bench.trees(trees), _Tally()
    folders = make_folders(bench.scratch, files)
    ((peer, folder),) = folders.passive.items()
    options = TrainingOptions(n_estimators=trees, max_depth=shape.depth, mode=mode)
    examples = read_examples(files[0], ["id"], LABEL, ExampleOptions(), options, "utf-8")
    service = PassiveService(folder, "127.0.0.1:0", Compute())
    try:
        trust(folders.active, folder.certificate_file, name=peer, address=f"127.0.0.1:{service.port}")
        with tally.counting(peer):
            train(make_job(folders.active, examples, [PeerData(peer, DATASET)], MODEL, options, tally))
    finally:
        service.stop()
    # After the last tree come the round trips of the commit.
    return {"products": sum(tally.products) / trees, "round_trips": sum(tally.round_trips[:-1]) / trees}
