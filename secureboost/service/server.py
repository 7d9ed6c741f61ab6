"""The active service as a whole: what it starts, and the order in which it stops."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from secureboost.active.connection import parse_peers
from secureboost.compute.engines import check_ready
from secureboost.options import Compute, check_compute
from secureboost.party import trust
from secureboost.party.config import checked_name
from secureboost.party.folder import PartyFolder
from secureboost.service.auth import AuthInterceptor
from secureboost.service.jobs import Jobs
from secureboost.service.methods import Methods
from secureboost.service.scoring import Scoring
from secureboost.service.web import WebServer, make_app
from secureboost.transport.api_server import calls
from secureboost.transport.server import Listener

# Within the ten seconds that Docker allows before it kills.
GRACE_SECONDS = 7


class ActiveService:
    def __init__(
        self,
        folder: PartyFolder,
        address: str,
        https_address: str,
        compute: Compute,
        encoding: str = "utf-8",
        *,
        peers: Sequence[str] = (),
        models: Sequence[str] = (),
    ) -> None:
        check_compute(compute)
        check_ready(compute.engine_name, compute.cluster_of(folder.config.name))
        datasets, auth, self._jobs = parse_peers(peers), AuthInterceptor(folder), Jobs(folder)
        for peer in datasets:
            trust.target(folder, peer.name)
        for model in models:
            checked_name(model.partition("@")[0], "model")
        with ExitStack() as parts:
            scoring = Scoring(folder, datasets, models)
            parts.callback(scoring.close)
            self._web = WebServer(folder, https_address, make_app(auth, scoring), GRACE_SECONDS)
            parts.callback(self._web.stop)
            handler = calls(Methods(folder, scoring, self._jobs, compute, encoding).by_name(), auth.guard)
            self._listener = Listener(
                address, lambda: trust.server_credentials(folder), handler, mutual=False
            )
            self._parts = parts.pop_all()
        self.port, self.url = self._listener.port, self._web.url

    def stop(self) -> None:
        """Take no new call, finish those under way, and leave training resumable."""
        deadline = time.monotonic() + GRACE_SECONDS
        self._web.stop_accepting()
        self._jobs.cancel_all()
        self._listener.stop(GRACE_SECONDS)
        self._jobs.wait(deadline)
        self._parts.close()
