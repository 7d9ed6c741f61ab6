"""Kill a party or cut a link at seeded random moments: python -m scripts.faults [--trials 300] [--mode blind]

Two or three parties run as processes of this script's own, on loopback. Every trial must end in the model and
the predictions of an unbroken run, at once or after a clear error and a second run with --resume.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from secureboost.active.models.store import ModelStore
from secureboost.party.folder import PartyFolder
from secureboost.passive.parts import PartStore
from secureboost.protocol.modes import MODES
from tests.faults.forked import HANG_SECONDS, Command, warm_context
from tests.faults.relay import Relay
from tests.faults.world import learnt
from tests.parties import OPEN_TERMS, cli, make_frames
from tests.sealed_parties import SealedParties

PEERS = ("telco", "shop")
PHASES = ("alignment", "training", "saving", "prediction")
FAULTS = ("SIGKILL", "cut", "SIGTERM", "SIGKILL", "SIGINT")
OPTIONS = ("--n-estimators=2", "--max-depth=1", "--max-bin=4", "--subsample=0.8", "--threads=1")


@dataclass(frozen=True)
class Task:
    verb: str
    mode: str
    peers: tuple


@dataclass(frozen=True)
class Moment:
    party: str
    phase: str
    step: int
    # After the step, so that faults strike inside computations and writes too.
    delay: float
    fault: str
    # Whether the active party waits for the peer to come back.
    patient: bool


def draw(rng, number, peers, steps):
    party, phase = rng.choice(("bank",) * len(peers) + peers), PHASES[number % len(PHASES)]
    delay = rng.choice((0, 0.03 * rng.random() ** 2))
    fault = FAULTS[number % len(FAULTS)]
    return Moment(party, phase, rng.randrange(steps[party][phase]), delay, fault, rng.random() < 0.5)


class Trial(ExitStack):
    """A copy of the parties' folders, with their services running behind the relays."""

    def __init__(self, context, start, root, relays, task, moment=None):
        super().__init__()
        self.root, self.commands = shutil.copytree(start, root), {}
        self._context, self._relays, self._task, self._moment = context, relays, task, moment

    def launch(self, party, *options, trapped=False):
        task, moment, folder = self._task, self._moment, self.root / party
        trap = (moment.phase, moment.step) if trapped and moment and moment.party == party else None
        arguments = ["serve", folder, "--listen=127.0.0.1:0", "--threads=1"]
        if party == "bank":
            arguments = [task.verb, folder, self.root / "bank-m.csv", "--model=m", *options]
            if task.verb == "train":
                arguments += ["--id=id", "--label=y", f"--mode={task.mode}", *OPTIONS]
                arguments += [f"--peer={peer}:d" for peer in task.peers]
            else:
                arguments.append(f"--out={self.root / 'scores.csv'}")
        command = Command(self._context, folder, arguments, task=task.verb, trap=trap)
        self.callback(command.process.join)
        self.callback(command.process.kill)
        self.commands[party] = command
        if party != "bank":
            self._relays[party].upstream = _address(command)
        return command

    def run(self):
        """Returns how the trial ended."""
        moment = self._moment
        for peer in self._task.peers:
            self.launch(peer, trapped=True)
        patient = moment and moment.patient
        bank = self.launch("bank", f"--retry-seconds={HANG_SECONDS if patient else 0}", trapped=True)
        if moment:
            self._strike(moment)
        ending = "finished"
        if code := bank.wait():
            self._check_failure(code, bank.read("err"))
            self._check_folders()
            again = self.launch("bank", *(["--resume"] if self._task.verb == "train" else []))
            assert again.wait() == 0, f"the second run failed: {again.read('err')}"
            ending = "stopped, then finished by a second run"
        elif "Trying again" in bank.read("err"):
            ending = "ridden out"
        self._check_folders()
        for command in self.commands.values():
            _check_quiet(command)
        return ending

    def _strike(self, moment):
        victim, bank = self.commands[moment.party], self.commands["bank"]
        assert victim.pipe.poll(HANG_SECONDS), "the moment never came"
        victim.pipe.recv()
        if moment.delay:
            victim.pipe.send(None)
            time.sleep(moment.delay)
        if moment.fault == "cut":
            self._relays[self._struck_peer()].cut()
        elif victim.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(victim.process.pid, getattr(signal, moment.fault))
        with suppress(OSError):
            victim.pipe.send(None)
        if victim is not bank and moment.fault != "cut":
            victim.wait()
            _check_quiet(victim)
            self.launch(moment.party)

    def _struck_peer(self):
        return self._task.peers[-1] if self._moment.party == "bank" else self._moment.party

    def _check_failure(self, code, said):
        moment = self._moment
        assert moment, said
        if moment.party == "bank" and moment.fault != "cut":
            assert code in (130, -getattr(signal, moment.fault)), said
            return
        peer = self._struck_peer()
        assert code == 1 and peer in said.partition("error: ")[2], f"the error does not name {peer}: {said}"
        assert not moment.patient or moment.phase in ("alignment", "prediction"), f"not ridden out: {said}"

    def _check_folders(self):
        """Every stored file is whole, and each peer has its part of every model."""
        runs = {model.part.run for model in ModelStore(PartyFolder(self.root / "bank")).all()}
        for peer in self._task.peers:
            held = {part.run for part in PartStore(PartyFolder(self.root / peer), "bank").all()}
            assert runs <= held, f"{peer} lacks its part of a model"

    def result(self):
        if self._task.verb == "predict":
            return (self.root / "scores.csv").read_text()
        return learnt(self.root, "m")


def _address(service):
    deadline = time.monotonic() + HANG_SECONDS
    while not (said := service.read("out")).endswith("\n"):
        assert service.process.is_alive() and time.monotonic() < deadline, service.read("err")
        time.sleep(0.01)
    return said.strip()


def _check_quiet(command):
    said = command.read("err")
    assert "Traceback" not in said and "unexpected fault" not in said, said


def set_up(root, relays, mode):
    """Also runs both tasks in this process, which shows what the forked ones should have loaded."""
    # Squared error takes half the messages of other losses, and no fault depends on the loss.
    frames = make_frames(60, (1, 1, 1), seed=4, regression=True, overlap=0.95)
    with SealedParties(root, PEERS) as parties:
        for peer, frame in zip(PEERS, frames[1:], strict=True):
            parties.share(peer, "d", frame, terms=(*OPEN_TERMS, f'modes=["{mode}"]'))
        parties.train(frames[0], "d", "m", *OPTIONS, mode=mode)
        parties.predict(frames[0], "m")
    shutil.rmtree(root / "bank" / "models")
    for peer in PEERS:
        cli("trust", root / "bank", root / peer / "identity.pem", f"--address={relays[peer].address}")


def run_trials(scratch, relays, numbers, seed, mode, cold):
    set_up(scratch / "new", relays, mode)
    context = multiprocessing.get_context("spawn") if cold else warm_context(scratch)
    starts, expected, steps = {}, {}, {}
    for peers in PEERS[:1], PEERS:
        start, steps[peers] = scratch / "new", {party: Counter() for party in ("bank", *peers)}
        for task in Task("train", mode, peers), Task("predict", mode, peers):
            with Trial(context, start, scratch / f"{task.verb}{len(peers)}", relays, task) as unbroken:
                unbroken.run()
                starts[task], expected[task], start = start, unbroken.result(), unbroken.root
                for party, command in unbroken.commands.items():
                    steps[peers][party].update(command.read("steps").split())
    for number in numbers:
        # Every 40 trials have each phase and fault once with two parties and once with three.
        peers = PEERS[: 1 + (number + number // len(PHASES)) % 2]
        moment = draw(random.Random(f"{seed} {number}"), number, peers, steps[peers])
        task = Task("predict" if moment.phase == "prediction" else "train", mode, peers)
        try:
            with Trial(context, starts[task], scratch / "trial", relays, task, moment) as trial:
                ending = trial.run()
                assert trial.result() == expected[task], "the result differs from the unbroken run's"
        except (AssertionError, EOFError) as error:
            ending = "FAILED"
            print(type(error).__name__, error)
        print(number, f"{len(peers) + 1} parties", moment, ending, flush=True)
        shutil.rmtree(scratch / "trial")
        yield ending


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the number of the first trial")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mode", choices=MODES, default="sealed")
    parser.add_argument("--cold", action="store_true", help="start each party in a new interpreter")
    given = parser.parse_args()
    numbers = range(given.first, given.first + given.trials)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        relays = {peer: stack.enter_context(Relay()) for peer in PEERS}
        endings = Counter(run_trials(Path(scratch), relays, numbers, given.seed, given.mode, given.cold))
    print(dict(endings))
    raise SystemExit("FAILED" in endings)


if __name__ == "__main__":
    main()
