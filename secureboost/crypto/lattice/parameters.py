"""The lattice's sizes, and the bound on its noise. `docs/lattice.md` derives them."""

import math

# With ternary secrets and this noise, the Homomorphic Encryption Standard (2018) gives 128 bits of security
# up to a modulus of 109 bits, and its successor (Bossuat et al., 2024) up to 106. The modulus here has 64.
DEGREE = 4096
# Noise is the number of heads among this many coins, less half of it: its deviation is 3.24.
COINS = 42
# One sum's noise passes its bound with a probability below 2^-100.
FAILURE_BITS = 100
# A cell takes 32 kB of the digest.
MAX_CELLS = 1 << 19

# Words are cut into signed limbs, so that products by FFT round to the exact integers. A message is one
# product for each block, while a digest adds up the products of as many as `DIGEST_BLOCKS` before rounding.
MESSAGE_LIMB_BITS = 32
DIGEST_LIMB_BITS = 22
DIGEST_BLOCKS = 32


def noise_bits(rows: int) -> int:
    """A sum's noise is smaller in size than 2 to this power.

    Whatever the bins and secrets, it is a signed sum of at most `coins` fair coins: Hoeffding's bound holds.
    """
    coins = COINS * (rows + 2 * DEGREE)
    return math.ceil(math.sqrt(coins * (FAILURE_BITS + 1) * math.log(2) / 2)).bit_length()
