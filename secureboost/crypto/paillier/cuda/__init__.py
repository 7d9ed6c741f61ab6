"""Encryption and sums on an NVIDIA GPU.

Decryption and packing stay with the native engine. They are a few thousand chains of 2,400 dependent
products, which would leave most of a device idle while each of its slow threads worked through one.
"""
