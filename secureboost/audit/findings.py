"""What the audit found, and what it means for each party, in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

from secureboost.audit.bin_guessing import BinGuesses, known_rows
from secureboost.audit.bin_recovery import BinRecovery
from secureboost.audit.label_guessing import LabelGuesses
from secureboost.protocol.modes import MODES, Fact

# What a mode may add to a fraction of bins, and to an AUC, before the audit calls it a leak.
MOST_BINS_ADDED, MOST_AUC_ADDED = 0.02, 0.01
# What aimed scores may add to one ordinary model's, before it advises lower quotas.
_MOST_BINS_AIMED = 0.1


@dataclass(frozen=True)
class Received:
    """`opened` counts the values that a sealed run opened to the party, by purpose."""

    bytes_searched: int
    clues: int
    opened: dict[str, int]


@dataclass(frozen=True)
class PeerFindings:
    """`bins` is from the decrypted sums alone, and `guessed_bins` from everything."""

    labels: LabelGuesses
    bins: BinRecovery
    guessed_bins: BinGuesses


@dataclass(frozen=True)
class ModeFindings:
    peers: dict[str, PeerFindings]
    leaf_purity: list[float]
    received: dict[str, Received]


@dataclass(frozen=True)
class AimedScores:
    """Fractions of a peer's bins, from one ordinary model's scores and from each attack on the outputs.

    `attacks` has for each its results `bounded` by the default quotas, `adapted` to them, and `unbounded`.
    """

    rows: int
    ordinary: float
    attacks: dict[str, dict[str, float]]

    @property
    def within_quotas(self) -> float:
        return max(each[key] for each in self.attacks.values() for key in ("bounded", "adapted"))


@dataclass(frozen=True)
class Findings:
    """`event` is what the passive parties guess. `base_purity` is that of a tree with one leaf.

    `outputs` is by passive party, and empty unless the sealed mode was audited.
    """

    summary: dict[str, str]
    rows: int
    event: str
    base_purity: float
    modes: dict[str, ModeFindings]
    outputs: dict[str, AimedScores]


def summarise(
    active: str, rows: int, modes: dict[str, ModeFindings], outputs: dict[str, AimedScores]
) -> dict[str, str]:
    """By party: what the others learned of its data, and what it should do."""
    # On a small table, two attacks that know the same differ by about this much.
    chance = (rows - known_rows(rows)) ** -0.5
    peers = list(next(iter(modes.values())).peers)
    summary = {}
    for peer in peers:
        guesses = {mode: each.peers[peer].guessed_bins for mode, each in modes.items()}
        summary[peer] = _for_passive(peer, guesses, outputs.get(peer), chance)
    labels = {mode: [peer.labels for peer in each.peers.values()] for mode, each in modes.items()}
    return summary | {active: _for_active(labels, chance)}


def _for_passive(name: str, modes: dict[str, BinGuesses], aimed: AimedScores | None, chance: float) -> str:
    safe = [
        mode
        for mode, each in modes.items()
        if MODES[mode].sealed and each.all_received - each.with_scores <= max(MOST_BINS_ADDED, chance)
    ]
    sentences = [
        f"{name} can grant the {mode} mode if the active party may have the scores: the attacks found "
        f"nothing else of its columns, and that party guessed {modes[mode].all_received:.0%} of their bins "
        f"(ranges of values), against {modes[mode].own_columns:.0%} from its own data alone."
        for mode in safe
    ]
    if safe and aimed:
        worst_aimed = f"by aiming a year's default quota of scores, it guessed {aimed.within_quotas:.0%}"
        sentences.append(
            f"However, {worst_aimed}, so {name} should lower max_scores_per_person and max_models_per_person "
            "to what that party needs, and leave out any column that it must never learn."
            if aimed.within_quotas - aimed.ordinary > _MOST_BINS_AIMED
            else f"The default quotas held: {worst_aimed}."
        )
    if others := [mode for mode in modes if mode not in safe]:
        worst = max((modes[mode] for mode in others), key=lambda each: each.all_received)
        sentences.append(
            f"{name} should grant {_listed(others)} only if the active party may know its columns: that "
            f"party guessed {worst.all_received:.0%} of their bins, against {worst.with_scores:.0%} from its "
            "own data and the scores, and more trees tell it more."
        )
    return " ".join(sentences)


def _for_active(modes: dict[str, list[LabelGuesses]], chance: float) -> str:
    def added(guesses: LabelGuesses) -> float:
        return guesses.all_received - guesses.with_lookup_table

    safe = [
        mode
        for mode, peers in modes.items()
        if Fact.NODES not in MODES[mode].reveals and max(map(added, peers)) <= max(MOST_AUC_ADDED, chance)
    ]
    sentences = []
    if safe:
        best = max((each for mode in safe for each in modes[mode]), key=lambda each: each.all_received)
        sentences.append(
            f"The active party can use {_listed(safe)} if a passive party may know which of its own splits "
            "were chosen: the attacks found nothing else of the labels, and a passive party guessed them "
            f"with an AUC of {best.all_received:.2f}, against {best.own_columns:.2f} from its own data alone "
            "(0.5 is chance, and 1 is certainty)."
        )
    if others := [mode for mode in modes if mode not in safe]:
        worst = max((each for mode in others for each in modes[mode]), key=added)
        sentences.append(
            f"The active party should use {_listed(others)} only if the passive parties may know the labels: "
            f"one guessed them with an AUC of {worst.all_received:.2f}, against "
            f"{worst.with_lookup_table:.2f} from its own data and splits."
        )
    return " ".join(sentences)


def _listed(modes: Sequence[str]) -> str:
    *first, last = modes
    return f"the {', '.join(first)}{' or ' * bool(first)}{last} mode"
