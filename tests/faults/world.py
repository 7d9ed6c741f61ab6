"""A bank and its peers with small tables, for tests that break things."""

from secureboost.active.connection import dial_all
from secureboost.active.models.store import ModelStore
from secureboost.party.folder import PartyFolder
from secureboost.passive.parts import PartStore
from tests.faults.relay import Relay
from tests.parties import Parties, cli, make_frames
from tests.sealed.harness import combined
from tests.sealed_parties import SealedParties

SMALL = ("--n-estimators=3", "--max-depth=2", "--max-bin=4", "--threads=1", "--retry-seconds=0")


def learnt(root, model):
    """The model at every party. Secret shares differ from run to run, so their sums stand for them."""
    part = ModelStore(PartyFolder(root / "bank")).load(model).part
    theirs = [PartStore(PartyFolder(root / peer.name), "bank").load(part.run) for peer in part.peers]
    forest = part.forest
    if held := [each.sealed.trees for each in theirs if each.sealed]:
        forest = forest.model_copy(
            update={"trees": list(map(combined, zip(forest.trees, *held, strict=True)))}
        )
    return part.history, [each.model_dump() for each in (forest, part.lookup, *(t.lookup for t in theirs))]


class World(Parties):
    def __init__(self, root, passive=("telco",), **options):
        super().__init__(root, passive, **options)
        self.frame, *self.theirs = make_frames(120, (1, 2, 2)[: len(passive) + 1], seed=1)
        for name, frame in zip(passive, self.theirs, strict=True):
            self.share(name, "d", frame)

    def folder(self, name):
        return PartyFolder(self.root / name)

    @property
    def address(self):
        return self.folder("bank").config.peers["telco"].address

    def route(self, *options):
        cli("trust", self.bank, self.root / "telco" / "identity.pem", *options)

    def relay(self):
        relay = self.enter_context(Relay(self.address))
        self.route(f"--address={relay.address}")
        return relay

    def dial(self, caller="bank"):
        return dial_all(self.folder(caller), ["telco"])

    def fit(self, *options, model="m", frame=None):
        return self.train(self.frame if frame is None else frame, "d", model, *SMALL, *options)

    def align(self):
        file = self.write("bank-ids", self.frame)
        return cli("align", self.bank, file, "--id=id", *self.peers("d"), "--json").json["rows"]

    def learnt(self, model="m"):
        return learnt(self.root, model)

    def files(self, pattern):
        return sorted(self.root.glob(pattern))


class SealedWorld(World, SealedParties):
    pass
