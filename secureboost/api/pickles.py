"""Opening pickles of format version 1, which name classes by the modules that held them then."""

import sys
from types import ModuleType, SimpleNamespace

from secureboost.active.connection import PeerData
from secureboost.active.models.model import ActivePart
from secureboost.boosting.interfaces import Feature, Split

# A plain namespace stands for what a pickle only cached.
_MOVED: dict[str, dict[str, type]] = {
    "active.federation.peers": {"PeerData": PeerData},
    "active.models.model": {"Share": ActivePart},
    "boosting.flat": {"FlatTrees": SimpleNamespace, "Groups": SimpleNamespace},
    "boosting.seams": {"Feature": Feature, "Split": Split},
}


def admit_version_1() -> None:
    for path, classes in _MOVED.items():
        name = f"secureboost.{path}"
        vars(sys.modules.setdefault(name, ModuleType(name))).update(classes)
