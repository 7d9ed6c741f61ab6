"""What every section is handed: where results go, the data, and ways to run either system."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.parties import LOOPBACK, Hosts, Parties, parties, training_costs
from benchmarks.results import Facts, Results
from benchmarks.shapes import Shape, write_ids, write_shape
from benchmarks.watch import Watched, watch

_WARM_UP = Shape("Warm-up", 30_000, 2, 4, categories=1)


@dataclass
class Bench:
    results: Results
    scratch: Path
    data: Path
    secretflow_python: Path | None
    only: str
    tiny: bool
    _files: dict[tuple[Shape, int], list[Path]] = field(default_factory=dict)
    _warm: set[str] = field(default_factory=set)

    def measure(self, case: str, take: Callable[..., Facts], *arguments: object) -> None:
        if re.search(self.only, case):
            self.results.save(case, take(*arguments) | {"cores": os.cpu_count(), "processor": _processor()})

    def files(self, shape: Shape, peers: int = 1) -> list[Path]:
        if (shape, peers) not in self._files:
            sized = shape.shrunk() if self.tiny else shape
            self._files[shape, peers] = write_shape(sized, self.data, self.new_folder(), peers)
        return self._files[shape, peers]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def warm_up(self, kernel: str = LOOPBACK.kernel) -> None:
        """Compile what has not been compiled, so that no measurement includes it."""
        if kernel not in self._warm:
            self._warm.add(kernel)
            with parties(self.scratch, self.files(_WARM_UP), Hosts(kernel=kernel)) as warm:
                for mode in "blind", "sealed":
                    warm.train(2, 2, f"--mode={mode}")
                    warm.score("predict")

    @contextmanager
    def parties(self, shape: Shape, hosts: Hosts = LOOPBACK, peers: int = 1) -> Iterator[Parties]:
        self.warm_up(hosts.kernel)
        with parties(self.scratch, self.files(shape, peers), hosts) as started:
            yield started

    def train(
        self,
        shape: Shape,
        trees: int,
        mode: str = "blind",
        hosts: Hosts = LOOPBACK,
        options: Sequence[str] = (),
    ) -> Facts:
        with self.parties(shape, hosts) as started:
            options = [f"--mode={mode}", f"--max-bin={shape.bins}", *options]
            return training_costs(started.train(self.trees(trees), shape.depth, *options))

    def trees(self, count: int) -> int:
        return min(count, 2) if self.tiny else count

    def ids(self, ours: int, theirs: int) -> list[Path]:
        """A file for each side. Half of ours are common."""
        ours, theirs = (count // (1000 if self.tiny else 1) for count in (ours, theirs))
        folder = self.new_folder()
        return [write_ids(folder / "ours.csv", 0, ours), write_ids(folder / "theirs.csv", ours // 2, theirs)]

    def align(self, ours: int, theirs: int) -> Facts:
        """The service is new, so its reading of the file is counted."""
        self.warm_up()
        files = self.ids(ours, theirs)
        with parties(self.scratch, files) as started:
            run = started.run("align", "--json", f"--out={started.folder / 'common.csv'}")
        return {
            "seconds": run.facts["align_seconds"],
            "command_seconds": run.seconds,
            "common": run.facts["rows"],
            "mb": run.facts["bytes_on_wire"] / 1e6,
            "peak_mb": run.peak_mb,
        }

    def secretflow(self, driver: str, *arguments: object) -> Watched:
        if self.secretflow_python is None:
            raise SystemExit("Give --secretflow PYTHON, or leave SecretFlow out with --only secureboost.")
        return watch([self.secretflow_python, Path(__file__).with_name(driver), *arguments], cwd=self.scratch)


def _processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    name = re.findall(r"model name\s*: (.*)", text)[0]
    return f"{name} {'with' if 'avx512ifma' in text else 'without'} AVX-512 IFMA"
