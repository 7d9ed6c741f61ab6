"""Where a party's heavy work runs: its threads, its Paillier engine and its Dask cluster."""
