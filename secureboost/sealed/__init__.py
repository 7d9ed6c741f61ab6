"""Boosting on secret shares: one program that every party runs, and that the clear twin runs for them all."""
