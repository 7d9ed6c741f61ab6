"""What each mode does and reveals. The code, the grants, the report and the docs' table all follow from here.

A mode sends something in the clear only if its row lists the fact that this reveals, so a name without a row
gets no protocol at all. The options import this module, so it loads no numerical library.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from secureboost.errors import InputError, SecureBoostError


class Fact(Enum):
    """Something that one role learns, and how to say it."""

    IDS = "every party", "The ids that all parties hold, and how many ids the other party has"
    PLAN = "every party", "The model's name, and its numbers of rounds, levels, bins and classes"
    LOOKUP_TABLE = (
        "every party",
        "Its own lookup table: which of its columns were split, where, and in which tree",
    )
    NODES = "passive", "Which rows are in the same tree node, which tells much about the labels"
    COLUMNS = "active", "Each passive column's alias, its number of bins and whether it is text"
    SUMS = "active", "The sums of gradients in each passive bin, from which many rows' bins can be worked out"
    PATHS = "active", "The way that each row takes through each tree"
    SHAPES = (
        "every party",
        (
            "The kind of loss, each column's number of bins and whether it is text or has gaps, "
            "each tree's shape, and which party owns each node"
        ),
    )
    STEPS = (
        "every party",
        (
            "The kind of model and its metrics, the most leaves, all parties' columns that each round draws "
            "or that may interact, and whether there are weights, a hold-out, an L1 penalty, a largest step "
            "or monotone constraints"
        ),
    )
    PARTNERS = "passive", "Which other passive parties take part"
    OVERFLOW = "active", "Each round, whether the gradients have grown too large to go on"
    METRICS = "active", "The metrics of the model and each column's total gain, to about four digits"
    BASELINE = (
        "active",
        (
            "For drift, once a model: the mean and spread of the training rows' scores, and their "
            "histogram in eleven bins, to the nearest 256th"
        ),
    )
    SCORES = "active", "The score of each row that it asks for"
    REASONS = (
        "active",
        "The names of each such row's strongest reasons, and an additive model's curves for its own columns",
    )

    def __init__(self, role: str, text: str) -> None:
        self.role, self.text = role, text


_ROLES = {"every party": "every party", "active": "the active party", "passive": "a passive party"}


@dataclass(frozen=True)
class Mode:
    """The first of `ciphers` is the default. The first `local_trees` involve no passive party."""

    name: str
    summary: str
    reveals: frozenset[Fact]
    ciphers: tuple[str, ...] = ("paillier",)
    local_trees: int | None = None

    @property
    def sealed(self) -> bool:
        """Whether the parties compute on secret shares. Only a mode that lists the sums may open them."""
        return Fact.SUMS not in self.reveals

    def facts(self, role: str) -> list[str]:
        """What a party in this role learns."""
        return [fact.text for fact in Fact if fact in self.reveals and fact.role in (role, "every party")]

    def beyond(self, others: Iterable["Mode"]) -> str:
        """What only this mode reveals, and to whom, as the object of "shows". It may be empty."""
        more = self.reveals.difference(*(other.reveals for other in others))
        texts = {role: [fact.text for fact in Fact if fact in more and fact.role == role] for role in _ROLES}
        return "; and ".join(
            f"{_ROLES[role]} {', and '.join(text[0].lower() + text[1:] for text in its)}"
            for role, its in texts.items()
            if its
        )


_ALWAYS = frozenset(
    {
        Fact.IDS,
        Fact.PLAN,
        Fact.LOOKUP_TABLE,
        Fact.COLUMNS,
        Fact.OVERFLOW,
        Fact.METRICS,
        Fact.SCORES,
        Fact.REASONS,
    }
)
_BLIND = _ALWAYS | {Fact.SUMS, Fact.PATHS}
MODES = {
    mode.name: mode
    for mode in (
        Mode(
            "sealed",
            "shows nobody a gradient, a sum or a path",
            _ALWAYS | {Fact.SHAPES, Fact.STEPS, Fact.PARTNERS, Fact.BASELINE},
            ("lattice", "paillier"),
        ),
        Mode("blind", "shows the active party sums and paths", _BLIND, ("paillier", "lattice")),
        Mode(
            "classic",
            "is the paper's protocol, which also shows passive parties the nodes",
            _BLIND | {Fact.NODES},
        ),
        Mode("rl", "is classic with a local first tree", _BLIND | {Fact.NODES}, local_trees=1),
    )
}
# The only mode that a new grant allows.
DEFAULT_MODE = MODES["sealed"]
# For a grant that names no mode, and a run that cannot be sealed.
FALLBACK_MODE = MODES["blind"]


def allowing(dataset: str, peer: str, *modes: Mode) -> str:
    """The command with which a passive party allows just these modes."""
    names = ",".join(f'"{mode.name}"' for mode in modes)
    return f"`secureboost policy DIR {dataset} --with {peer} --set 'modes=[{names}]'`"


def unsealed_notice(passive: str, dataset: str, active: str) -> str:
    """What both operators are told of a grant that does not allow the sealed mode."""
    return (
        f"{passive}'s grant to {active} on {dataset} does not allow the sealed mode, so training shows "
        f"{FALLBACK_MODE.beyond([DEFAULT_MODE])}. To end this, {passive} runs "
        f"{allowing(dataset, active, DEFAULT_MODE)}. Models from other modes then stop scoring."
    )


def mode_named(name: object, error: type[SecureBoostError] = InputError) -> Mode:
    if not isinstance(name, str) or name not in MODES:
        raise error(f"mode must be one of {', '.join(MODES)}, not {repr(name)[:40]}.")
    return MODES[name]
