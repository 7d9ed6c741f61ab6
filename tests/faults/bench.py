"""Real parties for the fuzzer, and the tasks that it runs on them."""

import logging
import shutil
import threading
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from secureboost.active.models.store import ModelStore
from secureboost.active.observer import Observer
from secureboost.active.scoring.measurement import measure_metric
from secureboost.active.scoring.online import make_query, open_session
from secureboost.active.scoring.prediction import Batch, peers_of
from secureboost.data import read_table
from secureboost.errors import SecureBoostError
from secureboost.options import Compute, PredictionOptions
from secureboost.party.folder import PartyFolder
from secureboost.passive.service import PassiveService
from secureboost.transport import client
from secureboost.transport.addresses import Address
from tests.faults.shortcuts import after_round, await_idle, press_ctrl_c, quick_keys
from tests.parties import OPEN_TERMS, Parties, cli, make_frames
from tests.sealed_parties import SEALED_TERMS, beside, introduce

PEERS = ("telco", "shop")
TABLE = "bank bank.csv --id=id --peer=telco:d"
TRAIN = f"train {TABLE} --n-estimators=2 --max-depth=2 --max-bin=4 --threads=1 --retry-seconds=0"
ASK = "bank bank.csv --model=m --retry-seconds=0"
SEAL = (
    "train bank bank.csv --id=id --peer=telco:s --mode=sealed --n-estimators=1 --max-depth=1 --max-bin=4 "
    "--threads=1 --retry-seconds=0"
)
ASK_SEALED = "bank bank.csv --model=s --retry-seconds=0"
# Tasks that talk to a peer, and the others.
TALKS = {
    "align": f"align {TABLE} --peer=shop:d",
    "blind": f"{TRAIN} --label=y --model=new",
    "classic": f"{TRAIN} --label=y --model=new --mode=classic",
    "classes": f"{TRAIN} --label=kind --model=new --join=left --peer=shop:d --objective=multi:softprob",
    "dry run": f"{TRAIN} --label=y --model=new --dry-run",
    "continue": f"{TRAIN} --label=y --model=m --continue-from=m",
    "resume": f"{TRAIN} --label=y --model=half --resume",
    "predict": f"predict {ASK} --out=scores.csv",
    "predict classic": f"predict {ASK} --out=scores.csv --mode=classic",
    "drift": f"drift {ASK}",
    "screen": f"screen {TABLE} --label=y --threads=1",
    "delete": "models bank m --delete",
    "online": None,
    "sealed": f"{SEAL} --label=y --model=new --max-depth=2 --validation-fraction=0.3",
    "sealed classes": f"{SEAL} --label=kind --model=new --join=left --peer=shop:s --objective=multi:softprob",
    "sealed additive": f"{SEAL} --label=y --model=new --ensemble=additive --objective=reg:squarederror",
    "sealed continue": f"{SEAL} --label=y --model=s --continue-from=s --peer=shop:s --join=left",
    "sealed resume": f"{SEAL} --label=y --model=begun --n-estimators=2 --resume",
    "sealed cv": f"{SEAL.replace('train', 'cv')} --label=y --folds=2 --out=v.csv",
    "sealed predict": f"predict {ASK_SEALED} --out=scores.csv",
    "sealed reasons": f"explain {ASK_SEALED} --out=scores.csv",
    "sealed contributions": "explain bank bank.csv --model=a --retry-seconds=0 --out=scores.csv",
    "sealed curves": "curves bank --model=a",
    "sealed curves of a peer": "curves bank --model=a --for=telco --out=curves.json",
    "sealed drift": f"drift {ASK_SEALED}",
    "sealed metric": None,
    "sealed online": None,
}
TASKS = TALKS | {
    "explain": f"explain {ASK} --out=scores.csv",
    "evaluate": f"evaluate {ASK}",
    "export": "export bank --model=m --share=handed.json --out=merged.json",
    "show": "models bank m",
    "holdings": "models telco m --with=bank",
    "sealed export": "export bank --model=s --share=telco.json --share=shop.json --out=merged.json",
    "sealed handed curves": "curves telco --from=curves.json",
    "sealed show": "models bank s",
    "sealed report": "report bank --model=s --out=report.html",
    "sealed handover": "handover telco s --with=bank --out=again.json",
    "policy": "policy telco",
    "doctor bank": "doctor bank",
    "doctor telco": "doctor telco",
}


def _words(command):
    """An option takes the place of an earlier one of its name, unless it names a peer or a part."""
    words = command.split()
    keys = [
        word.partition("=")[0] if "=" in word and not word.startswith(("--peer", "--share")) else at
        for at, word in enumerate(words)
    ]
    return dict(zip(keys, words, strict=True)).values()


class Bench(ExitStack):
    """Three parties, whose folders are put back before each case."""

    def __init__(self, scratch):
        super().__init__()
        self.faults, self.root, self._kept, self._ports = [], scratch / "parties", scratch / "kept", {}
        self.runs = {}
        bank, *theirs = make_frames(130, (1, 3, 1), seed=2, overlap=0.95)
        theirs[0]["p1c2"] = theirs[0].p1c2.mod(3).map("text{}".format)
        with Parties(self.root, PEERS) as parties:
            parties.write("bank", bank.assign(kind=bank.index % 3))
            introduce(parties)
            for name, frame in zip(PEERS, theirs, strict=True):
                parties.share(name, "d", frame, terms=(*OPEN_TERMS, "max_depth=7"))
                parties.share(name, "s", frame, *beside(parties, name), terms=SEALED_TERMS)
            parties.share("telco", "e", theirs[0], "--for=train,predict,explain", terms=SEALED_TERMS)
        self.ids = [*theirs[0].id[:3], "nobody"]
        self.enter_context(chdir(scratch))
        self.enter_context(quick_keys())
        self._dial_only_own_services()
        self._hear_faults()
        with self._serving():
            self._train("m", f"{TRAIN} --label=y --model=m")
            self._train("s", f"{SEAL} --label=y --model=s --peer=shop:s --join=left --max-depth=2")
            self._train("a", TASKS["sealed additive"].replace("telco:s", "telco:e") + " --model=a")
            self._do("sealed curves of a peer")
            for name in PEERS:
                cli("handover", name, "s", "--with=bank", f"--out={name}.json")
            cli("models", "bank", "m@1", "--make-current")
            cli("handover", "telco", "m", "--with=bank", "--out=handed.json")
            self.token = cli("callers", "bank", "--add=app", "--may-train").stdout.strip()
            for model, task in ("half", "resume"), ("begun", "sealed resume"):
                with after_round(1, press_ctrl_c):
                    self._train(model, TASKS[task])
        shutil.copytree(self.root, self._kept)

    def _train(self, model, command):
        cli(*_words(command))
        (self.runs[model],) = {path.stem for path in self.root.glob("telco/shares/bank/*")} - {
            *self.runs.values()
        }

    def _dial_only_own_services(self):
        """Whatever a damaged party.toml says."""
        open_channel = client.open_channel

        def open_own(target):
            own = Address("127.0.0.1", self._ports[target.name])
            return open_channel(replace(target, address=own, proxy=None))

        self.enter_context(patch.object(client, "open_channel", open_own))

    def _hear_faults(self):
        handler = logging.Handler()
        handler.emit = lambda record: record.exc_info and self.faults.append(record.exc_info[1])
        logging.getLogger("secureboost").addHandler(handler)
        threading.excepthook = lambda event: self.faults.append(event.exc_value)

    @contextmanager
    def _serving(self):
        with ExitStack() as stack, chdir(self.root):
            for name in PEERS:
                service = PassiveService(PartyFolder(self.root / name), "127.0.0.1:0", Compute(threads=1))
                stack.callback(service.stop)
                self._ports[name] = service.port
            stack.callback(await_idle)
            yield

    def run(self, task, damage=lambda: None):
        """`task` is one of TASKS, or a function. Returns how it ended."""
        shutil.rmtree(self.root)
        shutil.copytree(self._kept, self.root)
        damage()
        try:
            with self._serving():
                self._do(task)
        except SecureBoostError as error:
            told = str(error).partition(" refused: ")[2]
            if any(secret in told for secret in (str(self.root), "p1c", "text1")):
                self.faults.append(error)
            return "refused"
        except Exception as error:
            self.faults.append(error)
        return "finished"

    def _do(self, task):
        if callable(task):
            task()
        elif task.endswith("online"):
            self._score("m" if task == "online" else "s")
        elif task == "sealed metric":
            self._measure()
        else:
            cli(*_words(TASKS[task]))

    def _score(self, name):
        folder = PartyFolder(self.root / "bank")
        model = ModelStore(folder).load(name)
        queries = [make_query(model, [each], {"p0c0": 1, "kind": 1}, 2) for each in self.ids]
        with open_session(folder, model, peers_of(model, ())) as session:
            session.score(queries)
            session.score(queries[:1])

    def _measure(self):
        folder, table = PartyFolder(self.root / "bank"), read_table(self.root / "bank.csv", ["id"])
        options, labels = PredictionOptions(retry_seconds=0), np.arange(table.rows) % 2.0
        batch = Batch(folder, ModelStore(folder).load("a"), table, [], options, Observer())
        measure_metric(batch, "rmse", labels, np.ones(table.rows))
