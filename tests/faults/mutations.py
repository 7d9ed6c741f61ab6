"""Seeded damage to messages and stored files. Most of it keeps the outer format, and so reaches the logic."""

import io
import json
import sqlite3
import tomllib
from contextlib import closing, suppress

import numpy as np
import tomlkit

from secureboost.transport import federation_pb2 as wire

_WHOLE = (
    0,
    1,
    2,
    3,
    7,
    12,
    13,
    100,
    1024,
    2048,
    3072,
    65_536,
    10**8,
    2**31 - 1,
    2**32 - 1,
    2**63,
    -1,
    -(2**31),
)
_REAL = (0.0, -1.0, 0.5, 1e308, -1e308, 5e-324, float("nan"), float("inf"))
_TEXT = ("", "../x", "a\0b", "\x1b[2J", "é" * 5000, "0" * 32, "blind", "classic", "left", "f1", "{0}%s", "*")
_TEXT += ("sealed", "paillier", "forest", "gbdt", "additive", "reg:gamma", "auc", "mae")


def change_bytes(rng, data):
    at, size = rng.randrange(len(data) + 1), rng.choice((1, 1, 2, 8, 32, 512))
    filling = rng.choice((rng.randbytes(size), b"\0" * size, b"\xff" * size))
    return rng.choice(
        (
            *[(data[:at] + filling + data[at + size :])[: len(data)]] * 3,
            data[:at],
            data[:at] + filling + data[at:],
            data[:at] + data[at + size :],
            data * 2,
            rng.choice((b"", b"\0" * len(data), b"\xff" * len(data), rng.randbytes(len(data)))),
        )
    )


def change_value(rng, value):
    """Another value of the same type."""
    match value:
        case bool():
            return not value
        case int():
            return rng.choice((rng.choice(_WHOLE), value + rng.choice((-1, 1)), value * 2))
        case float():
            return rng.choice(_REAL)
        case str():
            return rng.choice(_TEXT)
        case bytes() if value.startswith(b'{"') and rng.random() < 0.9:
            with suppress(ValueError):
                return json.dumps(change_tree(rng, json.loads(value))).encode()
            return change_bytes(rng, value)
        case bytes():
            return change_bytes(rng, value)
        case list() if value:
            at = rng.randrange(len(value))
            return rng.choice(([], value[:at], value[1:], value[::-1], value * 2, [*value, value[at]]))
    return rng.choice((0, "x", [0], {}))


def change_message(rng, message):
    """The messages to send in its place."""
    luck = rng.random()
    if luck < 0.05:
        return rng.choice(([], [message] * 2, [message] * 2))
    if luck < 0.15:
        other, field = wire.Message(), rng.choice(wire.Message.DESCRIPTOR.fields[1:])
        getattr(other, field.name).SetInParent()
        return rng.choice(([other], [other, message], [wire.Message()]))
    changed = wire.Message.FromString(message.SerializeToString())
    for _ in range(rng.choice((1, 1, 2, 3))):
        _change_field(rng, changed, changed.DESCRIPTOR.fields_by_name[changed.WhichOneof("body")])
    return [changed]


def _change_field(rng, parent, field):
    value = getattr(parent, field.name)
    if field.is_repeated and (not value or rng.random() < 0.3):
        _change_length(rng, value, field)
    elif field.message_type:
        inner = rng.choice(list(value)) if field.is_repeated else value
        if fields := inner.DESCRIPTOR.fields:
            _change_field(rng, inner, rng.choice(list(fields)))
    else:
        try:
            if field.is_repeated:
                at = rng.randrange(len(value))
                value[at] = change_value(rng, value[at])
            else:
                setattr(parent, field.name, change_value(rng, value))
        except ValueError:
            # The field cannot hold that number.
            _change_field(rng, parent, field)


def _change_length(rng, values, field):
    if values:
        items = change_value(
            rng,
            [
                type(each).FromString(each.SerializeToString()) if field.message_type else each
                for each in values
            ],
        )
        del values[:]
        values.extend(items)
    elif field.message_type:
        values.add()
    else:
        values.append({field.TYPE_STRING: rng.choice(_TEXT), field.TYPE_BYTES: b"x"}.get(field.type, 1))


def change_tree(rng, tree):
    """One change somewhere in nested lists and dicts."""
    if not isinstance(tree, dict | list) or not tree or (isinstance(tree, list) and rng.random() < 0.25):
        return change_value(rng, tree if rng.random() < 0.9 else None)
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    # Larger parts are chosen more often, or the trees and records would seldom be reached.
    (key,) = rng.choices(keys, [len(str(tree[key])) ** 0.5 + 1 for key in keys])
    if rng.random() < 0.03:
        del tree[key]
    else:
        tree[key] = change_tree(rng, tree[key])
    return tree


def change_file(rng, path):
    structured = {
        ".json": _change_json,
        ".toml": _change_toml,
        ".npz": _change_archive,
        ".sqlite": _change_ledger,
    }
    if path.suffix in structured and rng.random() < 0.8:
        structured[path.suffix](rng, path)
    else:
        data = path.read_bytes()
        path.write_bytes(change_bytes(rng, data) if rng.random() < 0.95 else b"a = " + b"[" * 100_000)


def as_version_1(data):
    """The record without its checksum, so that a change reaches the checks of its structure."""
    return {name: value for name, value in json.loads(data).items() if name != "sha256"} | {
        "format_version": 1
    }


def _changed_json(rng, data):
    return json.dumps(change_tree(rng, as_version_1(data))).encode()


def _change_json(rng, path):
    path.write_bytes(_changed_json(rng, path.read_bytes()))


def _change_toml(rng, path):
    path.write_text(tomlkit.dumps(change_tree(rng, tomllib.loads(path.read_text()))))


def _change_archive(rng, path):
    arrays = dict(np.load(io.BytesIO(path.read_bytes())))
    if rng.random() < 0.7:
        arrays["record"] = np.frombuffer(_changed_json(rng, arrays["record"].tobytes()), np.uint8)
    else:
        arrays["record"] = np.frombuffer(
            json.dumps(as_version_1(arrays["record"].tobytes())).encode(), np.uint8
        )
        array = arrays.pop(name := rng.choice(list(arrays)))
        noise = np.frombuffer(
            change_bytes(rng, array.tobytes()).ljust(array.nbytes)[: array.nbytes], array.dtype
        )
        shapes = (array[1:], array[:0], array.T, array[None], array.ravel()[0], array[..., 1:], array[::-1])
        types = (array.astype(kind) for kind in (np.float32, str, bool, array.dtype.newbyteorder()))
        choices = (*shapes, *types, *[noise.reshape(array.shape)] * 4)
        arrays[rng.choice((*[name] * 9, "other"))] = rng.choice(choices)
    np.savez(path, **arrays)


def _change_ledger(rng, path):
    column, value = (
        rng.choice(("disclosure", "ids", "routed_rows")),
        rng.choice((None, "x", b"x", -1, *_REAL)),
    )
    statement, values = rng.choice(
        (
            *[(f"UPDATE spent SET {column} = ?", [value])] * 4,
            ("UPDATE marks SET account = ?", [rng.choice(("", b"\xff", 1))]),
            (f"ALTER TABLE spent DROP COLUMN {column}", []),
            ("PRAGMA user_version = 3", []),
        )
    )
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement, values)
