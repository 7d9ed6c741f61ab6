"""Where a party may have its arithmetic done. The options import this, so it loads no numerical library."""

import importlib.util
import ipaddress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from secureboost.errors import InputError

# Each engine's cipher and evaluator, under crypto/paillier. They are imported only when chosen.
ENGINES = {
    "native": ("native.cipher.NativeCipher", "native.evaluator.NativeEvaluator"),
    "phe": ("reference.PheCipher", "reference.PheEvaluator"),
    "cuda": ("cuda.cipher.CudaCipher", "cuda.evaluator.CudaEvaluator"),
}


@dataclass(frozen=True)
class Scheduler:
    """The Dask cluster of the party named, and the files with which to join it."""

    address: str
    party: str
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


@cache
def usable_cores() -> int:
    """Unlike the host's count, this heeds the process's affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def check_installed(module: str, extra: str, what: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{what} is not installed. In SecureBoost's clone, run `pip install '.[{extra}]'`.")


def is_private(address: str) -> bool:
    """Whether what is sent to this Dask address is encrypted, or stays on this machine."""
    try:
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if url.scheme != "tcp":
            return url.scheme == "tls"
        return url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback
    except ValueError:
        return False


def check_scheduler(address: str | None, *tls_files: Path | None) -> None:
    if address is not None and not is_private(address):
        raise InputError(
            f"scheduler must be tls://HOST:PORT, or tcp://127.0.0.1:PORT on this machine, not {address!r}. "
            "Its workers are sent this party's secrets."
        )
    wanted = address is not None and address.startswith("tls://")
    if any((file is not None) != wanted for file in tls_files):
        raise InputError("A tls:// scheduler, scheduler_ca, scheduler_cert and scheduler_key go together.")
    for file in filter(None, tls_files):
        if not Path(file).is_file():
            raise InputError(f"The scheduler's TLS file {file} does not exist.")
    if address is not None:
        check_installed("distributed", "dask", "Dask")
