"""Parties whose grants allow the sealed mode alone."""

import itertools

from tests.parties import OPEN_TERMS, Parties, cli

SEALED_TERMS = (*OPEN_TERMS, "disclosure_limit=0", 'modes=["sealed"]')


def introduce(parties):
    """The passive parties trust each other's certificates."""
    for name, other in itertools.permutations(parties.passive, 2):
        cli("trust", parties.root / name, parties.root / other / "identity.pem")


def beside(parties, name):
    return [f"--beside={other}" for other in parties.passive if other != name]


class SealedParties(Parties):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        introduce(self)

    def share(self, name, dataset, frame, *options, terms=SEALED_TERMS):
        return super().share(name, dataset, frame, *beside(self, name), *options, terms=terms)

    def train(self, frame, dataset, model, *options, mode="sealed"):
        return super().train(frame, dataset, model, f"--mode={mode}", *options)
