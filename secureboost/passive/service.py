"""The passive party's service: it identifies each caller and hands it to the task it asks for."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cryptography import x509
from prometheus_client import Gauge

from secureboost import limits
from secureboost.compute.engines import check_ready
from secureboost.errors import LinkError, ProtocolError, RefusedError
from secureboost.options import Compute, check_compute
from secureboost.party import trust
from secureboost.party.certificates import fingerprint
from secureboost.party.folder import PartyFolder
from secureboost.passive.catalog import Catalog
from secureboost.passive.conversation import Conversation
from secureboost.passive.ledger import Ledger
from secureboost.passive.online import OnlineScoring
from secureboost.passive.parts import PartStore, expire_drafts
from secureboost.passive.policy import Caller, Permit, Quotas
from secureboost.passive.prediction import serve_prediction
from secureboost.passive.sealed_scores import serve_curves
from secureboost.passive.training import TrainingRun
from secureboost.protocol.messages import Requests
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import HungUpError, Link
from secureboost.transport.server import BusyError, Listener, conversations

_GRACE_SECONDS = 2.0
_JOBS = Gauge("secureboost_conversations", "Conversations with peers now, by kind.", ["kind"])


class PassiveService:
    def __init__(self, folder: PartyFolder, address: str, compute: Compute, encoding: str = "utf-8") -> None:
        check_compute(compute)
        check_ready(compute.engine_name, compute.cluster_of(folder.config.name))
        self._folder, self._compute = folder, compute
        self._jobs, self._jobs_lock = Counter[str](), threading.Lock()
        self._run_conversations = RunConversations()
        expire_drafts(folder)
        self._ledger = Ledger(folder.path)
        self._ledger.recover()
        self._quotas, self._catalog = Quotas(self._ledger), Catalog(folder, self._ledger, encoding)
        self._listener = Listener(
            address, lambda: trust.server_credentials(folder), conversations(self.converse)
        )
        self.port, self._stopped = self._listener.port, threading.Event()
        self._watcher = threading.Thread(target=self._catalog.watch, args=[self._stopped], daemon=True)
        self._watcher.start()

    def stop(self) -> None:
        self._stopped.set()
        self._listener.stop(_GRACE_SECONDS)
        self._watcher.join(_GRACE_SECONDS)
        self._ledger.close()

    def converse(self, link: Link, certificate_pem: bytes) -> None:
        chain = x509.load_pem_x509_certificates(certificate_pem)
        who: dict[str, object] = {"fingerprint": fingerprint(chain[0])}
        try:
            caller = Caller(self._folder, chain)
            who["peer"] = caller.name
            self._serve(link, caller)
        except HungUpError:
            # A dry run, or another peer has refused the caller.
            return
        except (RefusedError, ProtocolError, LinkError) as error:
            self._folder.log("lost" if isinstance(error, LinkError) else "refuse", reason=str(error), **who)
            raise

    def _serve(self, link: Link, caller: Caller) -> None:
        requests = Requests(link)
        job = partial(self._job, requests, caller)

        def settle(request: wire.Settle) -> None:
            PartStore(self._folder, caller.name).settle(request)
            caller.log("settle", kept=list(request.kept), dropped=list(request.dropped))
            link.tell(wire.Done())

        def align(request: wire.Align) -> None:
            with job(request.dataset) as conversation:
                conversation.align(self._catalog.snapshot(request.dataset), request, task="align")

        def train(plan: wire.Train, resume: bool = False) -> None:
            expire_drafts(self._folder)
            with (
                self._run_conversations.take_over(caller.name, plan.run, link),
                job(plan.align.dataset) as conversation,
            ):
                TrainingRun(conversation, plan).serve(resume)

        def predict(request: wire.Predict) -> None:
            with job(request.align.dataset) as conversation:
                serve_prediction(conversation, request)

        def score(request: wire.Score) -> None:
            with job(request.align.dataset, "online") as conversation:
                OnlineScoring(conversation, request).serve()

        def curves(request: wire.Curves) -> None:
            with job(request.align.dataset) as conversation:
                serve_curves(conversation, request)

        requests.answer(
            {
                wire.Describe: lambda request: link.tell(_offer(Permit(caller, request.dataset))),
                wire.Settle: settle,
                wire.Align: align,
                wire.Train: train,
                wire.Resume: lambda request: train(request.plan, resume=True),
                wire.Predict: predict,
                wire.Score: score,
                wire.Curves: curves,
            }
        )

    @contextmanager
    def _job(
        self, requests: Requests, caller: Caller, dataset: str, kind: str = "job"
    ) -> Iterator[Conversation]:
        permit = Permit(caller, dataset)
        permit.current()
        self._ledger.link([caller.name, f"certificate:{caller.fingerprint}"])
        with self._jobs_lock:
            self._check_room(kind)
            self._jobs[kind] += 1
        try:
            with _JOBS.labels(kind).track_inprogress():
                yield Conversation(requests, self._folder, permit, self._quotas, self._catalog, self._compute)
        finally:
            self._quotas.release(permit)
            with self._jobs_lock:
                self._jobs[kind] -= 1

    def _check_room(self, kind: str) -> None:
        """Online conversations last, so they are counted apart and never keep a job waiting."""
        running = self._jobs[kind]
        if kind == "online" and running >= limits.ONLINE_MODELS:
            raise BusyError(f"it scores online with {running} model versions already, the limit")
        if kind == "job" and running >= self._folder.config.max_jobs:
            raise BusyError(f"it runs {running} jobs already; its operator can raise max_jobs in party.toml")


def _offer(permit: Permit) -> wire.Offer:
    grant = permit.current()[1]
    columns = [
        wire.Offer.Column(alias=alias, reason=grant.reasons.get(column))
        for alias, column in permit.columns().items()
    ]
    return wire.Offer(columns=columns, purposes=grant.purposes, modes=grant.modes)


class RunConversations:
    """Keeps one conversation for each run.

    After a dropped link the active party may be back before this party has noticed. The stale conversation
    would hold a job and the run's reserved quota against its own successor.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[tuple[str, str], tuple[Link, threading.Event]] = {}

    @contextmanager
    def take_over(self, peer: str, run: str, link: Link) -> Iterator[None]:
        mine = link, threading.Event()
        with self._lock:
            earlier, self._latest[peer, run] = self._latest.get((peer, run)), mine
        try:
            if earlier:
                earlier[0].close()
                earlier[1].wait()
            yield
        finally:
            with self._lock:
                if self._latest[peer, run] is mine:
                    del self._latest[peer, run]
            mine[1].set()
