"""Noisy shares of sums by bin from one ring-LWE message, which nobody decrypts.

This is the non-interactive inner product of Couteau and Zarezadeh ("Non-Interactive Secure Computation of
Inner-Product from LPN and LWE", Asiacrypt 2022), over the ring of Lyubashevsky, Peikert and Regev (Eurocrypt
2010). The owner has the 0/1 matrix M, cells by rows, and the sender has x. A and A0 are public and uniform,
made of negacyclic blocks. Modulo 2^64, with U and s ternary and E, e and e0 small:

    once, from the owner:       digest = M A + U A0 + E
    each x, from the sender:    b = A s + e + x,  b0 = A0 s + e0
    the owner's share:  M b + U b0          the sender's share:  -digest s
    their sum:          M x + (M e + U e0 - E s)

The digest hides M. A row of U A0 + E is one ring-LWE sample under a secret of its own, since the transpose
of a negacyclic block is another, just as uniform. A hybrid over the rows replaces each by a uniform one.

A message hides x. Before x is added it is one ring-LWE sample for each 4,096 rows, and one more, under a
secret used for nothing else. The parameters' estimates allow an attacker any number of samples.

Neither message depends on the other, so there is no decryption to learn from. The shares are NOT safe to
show: their sum's noise is linear in both parties' secrets. `sums.lattice` rounds it away on shares.
"""
