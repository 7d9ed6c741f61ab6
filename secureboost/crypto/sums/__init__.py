"""Shares of vectors in, and shares of their sums by bin out, between a table's owner and one other party.

`seam` is the interface. `lattice` and `paillier` implement it between parties, and `clear` in the clear twin.
"""
