"""Exact arithmetic on additive secret shares, between the active party and the passive parties.

One program runs on `Arithmetic`, whether real parties stand behind it or the clear twin does.
docs/arithmetic.md gives the constructions and the argument for their privacy.
"""

from secureboost.crypto.mpc.algorithms import divide, highest_bit, tournament
from secureboost.crypto.mpc.arithmetic import Arithmetic, Opening
from secureboost.crypto.mpc.clear import clear_twin
from secureboost.crypto.mpc.parties import SEED_BYTES, connect_active, connect_passive
from secureboost.crypto.mpc.shared import ACTIVE, MAX_BITS, WORD_BITS, Bits, Shared, concatenate, stack
from secureboost.crypto.mpc.switch import Switch

__all__ = [
    "ACTIVE",
    "MAX_BITS",
    "SEED_BYTES",
    "WORD_BITS",
    "Arithmetic",
    "Bits",
    "Opening",
    "Shared",
    "Switch",
    "clear_twin",
    "concatenate",
    "connect_active",
    "connect_passive",
    "divide",
    "highest_bit",
    "stack",
    "tournament",
]
