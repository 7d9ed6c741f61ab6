"""The passive party's policy, applied to one caller. No request loosens it.

Refusals go to the caller, so they name settings and public sizes, never a column, id or path.
"""

import math
import threading
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from cryptography import x509

from secureboost import limits
from secureboost.errors import ProtocolError, RefusedError
from secureboost.party import certificates, trust
from secureboost.party.config import Config, Dataset, Grant, Purpose, is_name
from secureboost.party.folder import PartyFolder
from secureboost.party.signatures import signer
from secureboost.passive.ledger import Cost, Ledger, name_mark
from secureboost.protocol.modes import Mode, mode_named
from secureboost.transport import federation_pb2 as wire


class Caller:
    """A peer, known by its certificate."""

    def __init__(self, folder: PartyFolder, chain: list[x509.Certificate]) -> None:
        self._folder, self._chain = folder, chain
        self._checked = folder.config
        self.name = trust.identify(folder, chain)
        self.fingerprint = certificates.fingerprint(chain[0])

    def config(self) -> Config:
        """The settings now in force, provided that they still trust this caller."""
        config = self._folder.config
        if certificates.has_expired(self._chain[0]):
            raise RefusedError("this party's certificate has expired; run `secureboost renew`")
        if config is not self._checked and trust.identify(self._folder, self._chain) != self.name:
            raise RefusedError("it now knows this party by another name")
        self._checked = config
        return config

    def vouches(self, peer: str, chain: Sequence[x509.Certificate]) -> bool:
        """Whether this party trusts the chain as that other peer's, and it is not also the caller's."""
        if peer not in self.config().peers or trust.anchors(self._folder, self.name).accept(chain):
            return False
        return trust.anchors(self._folder, peer).accept(chain)

    def check_not_revoked(self, run: str) -> None:
        if run in self.config().peers[self.name].revoked_runs:
            raise RefusedError("its operator has revoked this model")

    def log(self, event: str, **facts: object) -> None:
        self._folder.log(event, peer=self.name, fingerprint=self.fingerprint, **facts)


class Permit:
    """A caller's grant on one data set. Every check reads the settings anew."""

    def __init__(self, caller: Caller, dataset: str) -> None:
        self.caller, self.name = caller, dataset

    def current(self) -> tuple[Dataset, Grant]:
        dataset = self.caller.config().datasets.get(self.name)
        # One answer for both cases, so that a caller cannot probe for data sets.
        if dataset is None or (grant := dataset.shared.get(self.caller.name)) is None:
            named = f" named {self.name}" if is_name(self.name) else ""
            raise RefusedError(
                f"it shares no data set{named} with this party; its operator runs `secureboost share`"
            )
        if grant.until and datetime.now(UTC).date() > grant.until:
            raise self.refusal(f"the data set was shared until {grant.until}", "until")
        return dataset, grant

    def columns(self) -> dict[str, str]:
        """The shared columns, by the name that the caller knows."""
        dataset, grant = self.current()
        return {alias: column for column, alias in dataset.offered(grant).items()}

    def check_alignment(self, align: wire.Align) -> None:
        if not (
            1 <= align.ids <= limits.MAX_ROWS
            and 1 <= align.peers <= limits.MAX_PEERS
            and align.party <= align.group <= limits.MAX_PEERS
            and bool(align.party) == bool(align.group)
        ):
            raise ProtocolError("the number of ids or of peers is past the limits")
        if align.apart and not self.current()[1].allow_apart:
            raise self.refusal(
                "a left join with several peers shows which ids this peer alone holds", "allow_apart"
            )

    def check_group(self, align: wire.Align, mode: Mode) -> None:
        together = align.group if not align.apart else 1
        fits = 1 <= align.party <= align.group <= limits.MAX_PEERS and align.peers == together
        if not (fits if mode.sealed else align.group == align.party == 0):
            raise ProtocolError("the number of passive parties does not fit the task")
        if align.group - 1 > len(self.current()[1].beside):
            raise self._not_beside()

    def partner(self, certificates: bytes, statement: bytes, signature: bytes) -> str:
        """The name of the passive party that signed, if the grant lets this one compute beside it."""
        chain = signer(certificates, statement, signature)
        for name in self.current()[1].beside:
            if name != self.caller.name and self.caller.vouches(name, chain):
                return name
        raise self._not_beside()

    def _not_beside(self) -> RefusedError:
        advice = ", by running `secureboost trust` on each one's identity.pem and then `share --beside`"
        return self.refusal(
            "its grant does not name every other passive party of this task", "beside", advice
        )

    def check_use(self, purpose: Purpose, mode: Mode, columns: Iterable[str]) -> None:
        grant = self.current()[1]
        if purpose not in grant.purposes:
            raise self.refusal(f"the data set is not shared for the purpose '{purpose}'", "purposes")
        if mode.name not in grant.modes:
            more = mode.beyond(map(mode_named, grant.modes))
            agreeing = f". Agreeing to {mode.name} would show {more}" if more else ""
            raise self.refusal(f"the allowed modes are {', '.join(grant.modes) or 'none'}{agreeing}", "modes")
        # A later export may spell a column in another case.
        if not set(map(str.casefold, columns)) <= set(map(str.casefold, grant.columns)):
            raise self.refusal("the model needs a column that is not shared", "columns")

    def check_plan(self, plan: wire.Train) -> None:
        grant = self.current()[1]
        if plan.cipher == "paillier" and plan.key_bits < grant.min_key_bits:
            raise self.refusal(f"the key must have at least {grant.min_key_bits} bits", "min_key_bits")
        for what, asked, setting, most in (
            ("trees", plan.model_rounds * plan.outputs, "max_trees", grant.max_trees),
            ("levels", plan.max_depth, "max_depth", grant.max_depth),
            ("bins", plan.max_bin, "max_bins", grant.max_bins),
        ):
            if asked > most:
                raise self.refusal(f"the run asks for {asked} {what} and at most {most} are allowed", setting)

    def check_bins(self, bins: int) -> None:
        """In sealed mode this party also computes on the other parties' bins."""
        if bins > (most := self.current()[1].max_bins):
            raise self.refusal(f"a feature has {bins} bins and at most {most} are allowed", "max_bins")

    def check_common_rows(self, rows: int) -> None:
        """With few rows, a tree's shape and a metric would speak of single people."""
        if rows < (least := self.current()[1].min_rows):
            raise self.refusal(f"a sealed run needs at least {least:,} ids in common", "min_rows")

    def refusal(self, reason: str, setting: str, advice: str = "") -> RefusedError:
        return RefusedError(
            f"{reason}. Its operator can change {setting} under "
            f"[datasets.{self.name}.shared.{self.caller.name}] in party.toml{advice}"
        )


# In the order of a cost's fields.
QUOTAS = {
    "disclosure_limit": (
        "would disclose {:.4g} equations a row, and {:.4g} are left. The cost halves with half the trees, "
        "one level less or twice the common rows. Until ids are compared, all count as common, so it may rise"
    ),
    "max_ids": "would submit {:,} ids, and {:,} are left",
    "max_routed_rows": "would route {:,} rows, and {:,} are left",
    "max_runs": "would take {:,} of this year's sealed runs, and {:,} are left",
    "max_measurements": "would take {:,} of this year's measurements of a sealed model, and {:,} are left",
}
# Sums of floats drift, and a run that spends exactly what is left should finish.
_ROUNDING = 1e-9


class Quotas:
    """Lasting limits. A run reserves its whole cost first, so that it is not stopped half way by another."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._lock = threading.RLock()
        self._reserved: dict[Permit, Cost] = {}

    def left(self, permit: Permit) -> Cost:
        grant, peer, mark = permit.current()[1], permit.caller.name, name_mark(permit.name)
        with self._lock:
            used = self.ledger.spent(peer, mark)
            for other, cost in self._reserved.items():
                if other is not permit and self._account(other) == self._account(permit):
                    used = used.plus(cost)
        return Cost._make(getattr(grant, setting) for setting in QUOTAS).less(used)

    def reserve(self, permit: Permit, cost: Cost) -> None:
        with self._lock:
            self._check(permit, cost)
            self._reserved[permit] = cost

    def charge(self, permit: Permit, cost: Cost, *, yearly: bool = False) -> None:
        """Call before replying."""
        with self._lock:
            self._check(permit, cost)
            self.ledger.charge(permit.caller.name, name_mark(permit.name), cost, yearly=yearly)
            if permit in self._reserved:
                self._reserved[permit] = self._reserved[permit].less(cost)

    def release(self, permit: Permit) -> None:
        with self._lock:
            self._reserved.pop(permit, None)

    def _check(self, permit: Permit, cost: Cost) -> None:
        for (setting, wording), asked, left in zip(QUOTAS.items(), cost, self.left(permit), strict=True):
            if asked > left + _ROUNDING:
                command = f"policy DIR {permit.name} --with {permit.caller.name}"
                top_up = f", or run `secureboost {command} --top-up {_rounded_up(asked - left):g}`"
                advice = top_up if setting == "disclosure_limit" else ""
                raise permit.refusal(f"this {wording.format(asked, left)}", setting, advice)

    def _account(self, permit: Permit) -> tuple[str, str]:
        return permit.caller.name, self.ledger.account(name_mark(permit.name))


def _rounded_up(shortfall: float) -> float:
    return math.ceil((shortfall - _ROUNDING) * 1000) / 1000
