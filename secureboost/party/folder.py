"""Opening and editing a party's folder."""

import hmac
import json
import logging
import os
import re
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from secureboost.errors import InputError
from secureboost.party.certificates import fingerprint, new_identity, read_certificates
from secureboost.party.config import Config, checked_name
from secureboost.storage import (
    RECORD_START,
    Versioned,
    decode_record,
    lock_file,
    reading,
    write_bytes,
    write_record,
    writing,
)

# A running service shows these. Each record's message is an event, and its `facts` a dictionary.
EVENTS = logging.getLogger("secureboost.events")
_SALT_BYTES = 32
# What a party stores in its folder. The user's own files may lie beside these.
_STORED = re.compile(
    r"party\.toml|identity\.(key|pem)|salt|log\.jsonl|ledger\.sqlite.*|\..*\.lock"
    r"|(models|shares)/.+/.+|checkpoints/.+\.npz|trusted/.+|tables/.+\.(json|held-back)",
    re.IGNORECASE,
)


class _Salt(Versioned):
    hex: str


class PartyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "party.toml"
        self.key_file = path / "identity.key"
        self.certificate_file = path / "identity.pem"
        self.log_file = path / "log.jsonl"
        self._salt_file = path / "salt"
        self._parsed: tuple[bytes, Config] | None = None

    @classmethod
    def create(cls, path: Path, name: str, identity: tuple[bytes, bytes] | None = None) -> "PartyFolder":
        checked_name(name, "party")
        folder = cls(path)
        if folder.config_file.exists() or folder.key_file.exists():
            raise InputError(f"{path} already holds a party; choose another folder.")
        for file in folder.certificate_file, folder._salt_file, folder.log_file:
            if file.exists():
                raise InputError(f"{file} exists, and the party needs that name. Choose another folder.")
        folder.set_identity(*identity or new_identity(name))
        write_record(folder._salt_file, _Salt(hex=secrets.token_hex(_SALT_BYTES)))
        write_bytes(folder.config_file, tomlkit.dumps({"format_version": 1, "name": name}).encode())
        return folder

    @classmethod
    def open(cls, path: Path) -> "PartyFolder":
        """Refuses a missing or broken party.toml now, before any work is done."""
        folder = cls(path)
        folder._parse(folder._config_text())
        return folder

    @property
    def fingerprint(self) -> str:
        return fingerprint(read_certificates(self.certificate_file)[0])

    @property
    def config(self) -> Config:
        """The settings as they stand now. The same object is returned until the file changes."""
        text = self._config_text()
        if self._parsed is None or self._parsed[0] != text:
            self._parsed = text, self._parse(text)
        return self._parsed[1]

    @property
    def tables(self) -> list[Path]:
        """The files of this party's data sets and opt-out lists."""
        config = self.config
        files = [each.file for each in config.datasets.values()] + [
            each.file for each in config.opt_out_lists
        ]
        return [self.path / file for file in files]

    def keeps(self, path: Path) -> bool:
        """Whether this is a party's folder, and needs that path in it, be there a file yet or not."""
        return bool(_STORED.fullmatch(path.relative_to(self.path).as_posix())) and self.config_file.exists()

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        """Change party.toml, keeping its comments. An edit that would make it invalid is not written."""
        # A broken file is named before anything is locked.
        self._parse(self._config_text())
        with lock_file(self.path / ".party.lock"):
            document = tomlkit.parse(self._config_text().decode("utf-8-sig"))
            yield document
            text = tomlkit.dumps(document).encode()
            self._parse(text)
            write_bytes(self.config_file, text)

    def set_identity(self, key: bytes, chain: bytes) -> None:
        # The key's file holds the chain too, so that a renewal replaces both in one step.
        write_bytes(self.key_file, key + chain)
        write_bytes(self.certificate_file, chain)
        self.certificate_file.chmod(0o644)

    def snapshot_id(self, content_digest: bytes) -> str:
        """Equal for equal data, and of no use to anyone who would test a guess at the data."""
        salt = self._salt_file.read_bytes()
        # Version 1 is the bare bytes.
        if len(salt) != _SALT_BYTES or salt.startswith(RECORD_START):
            salt = bytes.fromhex(decode_record(salt, _Salt, self._salt_file).hex)
        return hmac.digest(salt, content_digest, "sha256")[:16].hex()

    def log(self, event: str, **facts: object) -> None:
        """Append to the party's log. Facts are names and counts, never ids or values."""
        EVENTS.info(event, extra={"facts": facts})
        line = json.dumps({"format_version": 1, "time": now(), "event": event, **facts}) + "\n"
        with writing(self.log_file), open(self.log_file, "a+b", opener=partial(os.open, mode=0o600)) as file:
            # A full disk may have cut the last line short, which should not cost this one too.
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(("\n" + line if torn else line).encode())

    def logged(self, **facts: object) -> dict[str, Any]:
        """The last entry of the log that has these facts. It is empty if there is none."""
        found = {}
        with suppress(FileNotFoundError), self.log_file.open("rb") as file:
            for line in file:
                with suppress(ValueError, AttributeError):
                    if facts.items() <= (entry := json.loads(line)).items():
                        found = entry
        return found

    def _config_text(self) -> bytes:
        try:
            return self.config_file.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self.path} is not a party's folder; make one with `secureboost init`."
            ) from None

    def _parse(self, text: bytes) -> Config:
        with reading(self.config_file):
            return Config.model_validate(tomllib.loads(text.decode("utf-8-sig")))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
