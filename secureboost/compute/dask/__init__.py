"""One party's heavy work on its own Dask cluster.

A run has an actor on each worker and calls it directly. Dask spills only the results of tasks, and an actor's
state, arguments and results are none of those: they reach neither a disk nor the scheduler. When the run's
client closes or dies, the scheduler drops its actors.
"""
