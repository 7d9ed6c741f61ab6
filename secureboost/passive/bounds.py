"""The yearly bounds on what a sealed model's scores tell a peer about each person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from secureboost.arrays import Bools, UInt64s
from secureboost.boosting.lookup import StoredLookup
from secureboost.party.config import Grant
from secureboost.passive.ledger import Ledger
from secureboost.passive.narrow import Outline, fits_series, outline

PERSON_TERMS = ("max_scores_per_person", "max_models_per_person")


class BoundError(Exception):
    """A term of the grant forbids the scores. The reason names no person and no column."""

    def __init__(self, reason: str, term: str) -> None:
        super().__init__(reason)
        self.reason, self.term = reason, term


class ScoringModel(NamedTuple):
    """`name` is the same whenever the model is. `continued_at` has the first tree of each continuation."""

    name: str
    lookup: StoredLookup
    continued_at: Sequence[int] = ()
    approved: bool = False


@dataclass(frozen=True)
class Bounds:
    ledger: Ledger
    peer: str
    grant: Grant

    def charge(self, model: ScoringModel, marks: UInt64s) -> None:
        """Count a score for each mark, on the disk, or refuse them all and count nothing."""
        if not len(marks):
            return
        with self.ledger.people(self.peer) as people:
            if (number := people.number_of(model.name)) is None:
                number = people.add_model(model.name, self._admitted(model, people.outlines()))
            counts = people.count_scores(marks, number, keep=True)
            for term, what, count in zip(PERSON_TERMS, counts._fields, counts, strict=True):
                if count.max() > (most := getattr(self.grant, term)):
                    raise BoundError(
                        f"a person may have {most:,} {what} a year, and this would give someone more",
                        term,
                    )

    def have_room(self, model: str, marks: UInt64s) -> Bools:
        with self.ledger.people(self.peer) as people:
            number = people.number_of(model)
            counts = people.count_scores(
                marks, people.next_number() if number is None else number, keep=False
            )
        grant = self.grant
        return (counts.scores <= grant.max_scores_per_person) & (counts.models <= grant.max_models_per_person)

    def _admitted(self, model: ScoringModel, outlines: list[bytes]) -> bytes:
        earlier, offered = list(map(Outline.model_validate_json, outlines)), len(self.grant.columns)
        its = outline(model.lookup, model.continued_at, offered, earlier)
        if not (model.approved or fits_series(its, earlier, offered, self.grant.max_narrow_models)):
            raise BoundError(
                "this model is held for approval. It rests on very few of this party's columns or splits, or "
                "differs that little from another model, and the scores of a series of such models would "
                "show the columns' values",
                "max_narrow_models",
            )
        return its.model_dump_json().encode()


def year_so_far(ledger: Ledger, peer: str) -> dict[str, int]:
    """By term: the most that any one person has had, and the narrow models."""
    with ledger.people(peer) as people:
        narrow = sum(bool(Outline.model_validate_json(each).pieces) for each in people.outlines())
        return dict(zip(PERSON_TERMS, people.most(), strict=True)) | {"max_narrow_models": narrow}
