"""Damaged files that once crashed a reader, or could."""

import io
import json
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

from secureboost.errors import InputError
from secureboost.passive.ledger import Cost, Ledger
from secureboost.passive.parts import PassivePart
from secureboost.storage import Versioned, read_archive, read_record, write_archive
from tests.faults.mutations import as_version_1
from tests.faults.shortcuts import after_round, press_ctrl_c
from tests.faults.world import SealedWorld, World
from tests.parties import cli


@pytest.fixture(scope="module")
def stored(tmp_path_factory, quickly):
    with World(tmp_path_factory.mktemp("stored")) as world:
        world.frame["again"] = world.frame.p0c0 % 3
        world.fit()
        with after_round(2, press_ctrl_c):
            world.fit(model="half")
        yield world


@pytest.fixture
def restore(stored):
    kept = {path: path.read_bytes() for path in stored.files("bank/**/*") if path.is_file()}
    yield
    for path, data in kept.items():
        path.write_bytes(data)


def changed(data, where, value):
    part = record = as_version_1(data)
    for key in where[:-1]:
        part = part[key]
    part[where[-1]] = value
    return json.dumps(record).encode()


@pytest.mark.parametrize(
    ("where", "value", "named"),
    [
        (["format_version"], 3, "has a format that this SecureBoost does not know"),
        (["groups", 0], [], "is not valid"),
        (["groups", 0, 0, 2, 0], [7, [0]], "is not valid"),
        (["groups", 0, 0, 2, 0], [0, []], "is not valid"),
        (["lookup", "features", 1, "name"], "p0c0", "is not valid"),
        (["best_round"], 9, "is not valid"),
    ],
    ids=str,
)
def test_a_checkpoint_that_does_not_fit_is_named(stored, restore, where, value, named):
    arrays = dict(np.load(path := stored.bank / "checkpoints/half.npz"))
    arrays["record"] = np.frombuffer(changed(arrays["record"].tobytes(), where, value), np.uint8)
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=f"half.npz {named}"):
        stored.fit("--resume", model="half")


def test_a_model_that_does_not_fit_is_named(stored, restore):
    path = stored.bank / "models/m/1.json"
    path.write_bytes(changed(path.read_bytes(), ["score_bins"], []))
    with pytest.raises(InputError, match=r"1\.json is not valid"):
        stored.predict(stored.frame, "m")


def test_a_sealed_checkpoint_with_a_record_at_a_peers_node_is_named(tmp_path, quickly):
    with SealedWorld(tmp_path) as world:
        with after_round(1, press_ctrl_c):
            world.fit()
        arrays = dict(np.load(path := world.bank / "checkpoints/m.npz"))
        tree = as_version_1(data := arrays["record"].tobytes())["forest"]["trees"][0]
        where = ["forest", "trees", 0, "record", tree["party"].index(1)]
        np.savez(path, **arrays | {"record": np.frombuffer(changed(data, where, 0), np.uint8)})
        with pytest.raises(InputError, match=r"m\.npz is not valid"):
            world.fit("--resume")


def test_a_part_with_an_alias_too_many_is_named(stored, tmp_path):
    (original,) = stored.files("telco/shares/bank/*.json")
    (path := tmp_path / "part.json").write_bytes(changed(original.read_bytes(), ["aliases"], [*"abc"]))
    with pytest.raises(InputError, match=r"part\.json is not valid"):
        read_record(path, PassivePart)


def test_settings_nested_without_end_are_named(stored, restore):
    (stored.bank / "party.toml").write_text("a = " + "[" * 100_000)
    with pytest.raises(InputError, match=r"party\.toml is not valid"):
        cli("models", stored.bank)


@pytest.mark.parametrize("amount", [None, "x", -1.0])
def test_a_ledger_with_a_strange_amount_is_named(tmp_path, amount):
    with closing(Ledger(tmp_path)) as ledger:
        ledger.charge("bank", "d", Cost(0.5))
        with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database, database:
            database.execute("UPDATE spent SET disclosure = ?", [amount])
        with pytest.raises(InputError, match=r"ledger\.sqlite is not valid"):
            ledger.spent("bank", "d")


def test_no_changed_byte_of_an_archive_crashes_or_is_misread(tmp_path):
    write_archive(path := tmp_path / "a.npz", Versioned(), {"rows": np.arange(3)})
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        try:
            assert all(rows.tolist() == [0, 1, 2] for rows in read_archive(path, Versioned)[1].values())
        except InputError:
            refused += 1
    assert refused > len(whole) / 2


def test_an_archive_cannot_claim_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<i8", "fortran_order": False, "shape": (1 << 50,)}
    )
    with zipfile.ZipFile(tmp_path / "claim.npz", "w") as archive:
        archive.writestr("record.npy", header.getvalue())
    np.savez_compressed(tmp_path / "bomb.npz", record=np.frombuffer(b"{}", np.uint8))
    for name in "claim.npz", "bomb.npz":
        with pytest.raises(InputError, match=f"{name} is not valid"):
            read_archive(tmp_path / name, Versioned)


def test_a_ledger_whose_schema_is_not_text_is_named(tmp_path):
    Ledger(tmp_path).close()
    path = tmp_path / "ledger.sqlite"
    path.write_bytes(path.read_bytes().replace(b"tablespent", b"tablespen\xff"))
    with pytest.raises(InputError, match=r"ledger\.sqlite cannot be used"):
        Ledger(tmp_path)
