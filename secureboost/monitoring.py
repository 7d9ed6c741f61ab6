"""What both services show their operators: JSON lines and Prometheus metrics, with no id or value in them."""

import json
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prometheus_client import Counter, start_http_server

from secureboost.party.folder import EVENTS, PartyFolder, now
from secureboost.storage import write_bytes
from secureboost.transport.addresses import listening, with_port

_EVENT_COUNT = Counter("secureboost_events", "Lines of the service's log.", ["event"])


def note(event: str, **facts: object) -> None:
    """A line for the service's log, but not for the folder's. Facts are names and counts."""
    EVENTS.info(event, extra={"facts": facts})


class _JsonLines(logging.Handler):
    def __init__(self, folder: PartyFolder) -> None:
        super().__init__()
        self._fault_file = folder.path / "last-fault.txt"

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == EVENTS.name:
            event, facts = record.msg, vars(record)["facts"]
        else:
            event, facts = "fault", self._fault(record)
        _EVENT_COUNT.labels(event).inc()
        line = {"time": now(), "level": record.levelname.lower(), "event": event, **facts}
        # A reader that has gone away must not fail the work that is being logged.
        with suppress(OSError):
            sys.stderr.write(json.dumps(line) + "\n")

    def _fault(self, record: logging.LogRecord) -> dict[str, str]:
        """An error's text may quote a file's ids and values, so it stays in the party's folder."""
        facts = {"source": f"{record.name}:{record.lineno}"}
        if record.levelno < logging.ERROR:
            return facts
        text = f"{now()} {record.getMessage()}\n"
        if record.exc_info:
            text += "".join(traceback.format_exception(*record.exc_info))
        with suppress(OSError):
            write_bytes(self._fault_file, text.encode(errors="backslashreplace"))
            facts["details"] = str(self._fault_file)
        return facts


@contextmanager
def json_logs(folder: PartyFolder) -> Iterator[None]:
    """Send events, and every library's warnings and errors, to standard error."""
    handler = _JsonLines(folder)
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    EVENTS.setLevel(logging.INFO)
    try:
        yield
    finally:
        EVENTS.setLevel(logging.NOTSET)
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)


@contextmanager
def metrics_page(address: str) -> Iterator[str]:
    """Serve the metrics, and yield their URL."""
    with listening(address) as (host, port):
        server, _ = start_http_server(port, host)
    with server:
        try:
            yield f"http://{with_port(address, server.server_port)}/metrics"
        finally:
            server.shutdown()
