"""Sums of encrypted gradients under Paillier's cryptosystem (Eurocrypt 1999), with g = n + 1.

The active party's side is `key_holder`, the passive party's is `aggregator`, and they agree on a `layout`.
"""
