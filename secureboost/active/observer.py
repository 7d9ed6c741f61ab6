"""How a long task reports to whoever is watching."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from secureboost.boosting.interfaces import HistogramSource
    from secureboost.crypto.mpc import Opening


class Observer:
    """Silent; the command line and the service override what they show."""

    def say(self, message: str) -> None:
        """Something that the user should know, in a sentence."""

    def objective_chosen(self, objective: str, source: str) -> None:
        self.say(f"Objective: {objective}, from the {source}.")

    def mode_chosen(self, mode: str) -> None:
        self.say(f"Mode: {mode}, which every peer allows.")

    def unfinished(self, name: str) -> None:
        """A run has stopped, and left a checkpoint."""
        self.say(f"{name} is unfinished; the same command with --resume goes on.")

    def round_done(self, done: int, total: int, metrics: dict[str, float]) -> None:
        """Called before the first round, and after each one."""

    def opened(self, opening: "Opening") -> None:
        """The audit hears here of each value that a sealed task opens."""

    def watch(self, peers: "HistogramSource") -> "HistogramSource":
        """The audit stands in front of the peers' sums here, to record them as they were decrypted."""
        return peers
