"""Damage messages and stored files at random: python -m scripts.fuzz [--cases 3000] [--seed 0]

Each case runs a real task against services in this process, with one message or one file changed. A finding
is any failure but the product's own errors, a secret in a refusal, or passing the caps on memory and time.
With NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR, a kernel's stray index is a finding too.
"""

import argparse
import faulthandler
import itertools
import random
import resource
import sys
import tempfile
import traceback
from collections import Counter
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from secureboost.transport import link
from tests.faults.bench import TALKS, Bench
from tests.faults.callers import CALLS, call
from tests.faults.mutations import change_file, change_message
from tests.faults.shortcuts import sending

MEMORY_BYTES = 3 << 30
CASE_SECONDS = 120
WEIGHTS = {"done": 0.2, "start": 10, "train": 4, "measure": 6}
# The tasks that read each kind of file. Those with more to them stand twice.
READERS = [
    ("bank/party.toml", ("predict", "doctor bank")),
    ("telco/party.toml", ("predict", "blind", "online", "policy", "doctor telco")),
    ("bank/models/m/1.json", ("predict", "continue", "online")),
    ("bank/models/m/1.json", ("predict classic", "drift", "explain", "show")),
    ("bank/models/m/1.json", ("export", "evaluate")),
    ("handed.json", ("export",)),
    ("bank/models/m/current.json", ("show",)),
    *[("bank/checkpoints/half.npz", ("resume",))] * 2,
    ("telco/shares/bank/{m}.json", ("predict", "continue", "online", "drift", "holdings", "doctor telco")),
    ("telco/shares/bank/{half}.npz", ("resume",)),
    ("bank/models/s/1.json", ("sealed predict", "sealed continue")),
    ("bank/models/s/1.json", ("sealed export", "sealed show", "sealed report")),
    ("bank/models/s/1.json", ("sealed reasons", "sealed online", "sealed drift")),
    ("bank/models/a/1.json", ("sealed contributions", "sealed curves", "sealed metric")),
    ("telco/shares/bank/{a}.json", ("sealed contributions", "sealed curves of a peer", "sealed metric")),
    ("curves.json", ("sealed handed curves",)),
    ("telco.json", ("sealed export",)),
    ("bank/checkpoints/begun.npz", ("sealed resume",)),
    ("telco/shares/bank/{s}.json", ("sealed predict", "sealed continue", "sealed online", "sealed handover")),
    ("telco/shares/bank/{begun}.npz", ("sealed resume",)),
    ("telco/shares/bank/{begun}.rounds/*.json", ("sealed resume", "sealed resume", "doctor telco")),
    ("telco/ledger.sqlite", ("dry run", "predict", "sealed predict", "policy", "doctor telco")),
    ("[bt]*/identity.*", ("dry run", "doctor bank", "doctor telco")),
    ("[bt]*/trusted/*.pem", ("dry run", "doctor bank", "doctor telco")),
]


def kind_of(message):
    """A blob's kind is the function that sends it, so that a rare one is not lost among the arithmetic's."""
    if (kind := message.WhichOneof("body")) != "blob":
        return kind
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    names = ((frame.f_globals["__name__"], frame.f_code.co_qualname) for frame in callers)
    senders = (
        name for module, name in names if module.startswith("secureboost") and not module.endswith("link")
    )
    return f"blob of {next(senders)}"


def count_messages(bench, task):
    counts = Counter()

    def count(sender, message):
        counts[sender, kind_of(message)] += 1
        return [message]

    with sending(count):
        assert bench.run(task) == "finished" and not bench.faults, (task, bench.faults)
    return counts


def message_case(bench, rng, messages, only):
    task = rng.choice([task for task in TALKS if task.startswith(only)])
    counts = messages(task)
    # Each kind of message gets its turn, and a plan, which has the most fields, gets several.
    weights = [WEIGHTS.get(kind, 1 if kind.startswith("blob") else 2) for _, kind in sorted(counts)]
    (chosen,) = rng.choices(sorted(counts), weights)
    number, seen = rng.randrange(counts[chosen]), itertools.count()

    def change(sender, message):
        struck = (sender, kind_of(message)) == chosen and next(seen) == number
        return change_message(rng, message) if struck else [message]

    # A lost message leaves both ends waiting.
    with sending(change), patch.object(link, "SILENCE_SECONDS", 2.0):
        return f"{chosen[0]} {chosen[1]}", task, bench.run(task)


def file_case(bench, rng, messages, only):
    pattern, task = rng.choice(
        [(files, task) for files, tasks in READERS for task in tasks if task.startswith(only)]
    )
    files = pattern.format_map(bench.runs)
    # The task must work on whole files.
    messages(task)
    return (
        pattern,
        task,
        bench.run(task, lambda: change_file(rng, rng.choice(sorted(bench.root.glob(files))))),
    )


def caller_case(bench, rng):
    method = rng.choice(list(CALLS))
    return f"caller {method}", "the active service", bench.run(partial(call, bench, method, rng))


def fuzz(bench, numbers, seed, only):
    """Yields what was damaged, and how the case ended."""
    messages = cache(partial(count_messages, bench))
    cases = [file_case] * 3 + [message_case] * 6
    kinds = [partial(case, messages=messages, only=only) for case in cases]
    if not only:
        kinds.append(caller_case)
        for method in CALLS:
            assert bench.run(partial(call, bench, method, None)) == "finished" and not bench.faults, method
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for number in numbers:
        faulthandler.dump_traceback_later(CASE_SECONDS, exit=True)
        print("case", number, end=": ", flush=True)
        rng = random.Random(f"{seed} {number}")
        what, task, ending = kinds[number % len(kinds)](bench, rng)
        ending = "FINDING" if bench.faults else ending
        print(f"{what} in {task}: {ending}")
        while bench.faults:
            traceback.print_exception(bench.faults.pop(), limit=-4, chain=False)
        yield what, ending


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--only", default="", help="only tasks whose names begin so, such as sealed")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as scratch, Bench(Path(scratch)) as bench:
        tally = Counter(fuzz(bench, range(given.first, given.first + given.cases), given.seed, given.only))
    for (what, ending), count in sorted(tally.items()):
        print(f"{count:6} {what}: {ending}")
    raise SystemExit(any(ending == "FINDING" for _, ending in tally))


if __name__ == "__main__":
    main()
