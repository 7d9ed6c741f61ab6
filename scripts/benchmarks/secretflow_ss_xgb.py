"""secretflow_ss_xgb.py ACTIVE.csv PASSIVE.csv TREES DEPTH: time SecretFlow's SS-XGB on Cheetah.

Cheetah needs no dealer. Binning, compiling and its set-up of keys and OTs are counted, and connecting is not.
"""

import time

from secretflow_boosting import NAMES, connect, read
from secretflow_parties import run_parties

_OPTIONS = {
    "sketch_eps": 1 / 31.5,
    "objective": "logistic",
    "learning_rate": 0.3,
    "reg_lambda": 1.0,
    "base_score": 0.0,
}
_LINK = {
    "recv_timeout_ms": 3_600_000,
    "http_timeout_ms": 3_600_000,
    "connect_retry_times": 600,
    "connect_retry_interval_ms": 100,
}


def party(rank, addresses, active_file, passive_file, trees, depth):
    import secretflow as sf
    from secretflow.ml.boost.ss_xgb_v import Xgb

    connect(sf, rank, addresses[:2])
    features, labels = read(sf, active_file, passive_file)
    nodes = [{"party": name, "address": address} for name, address in zip(NAMES, addresses[2:], strict=True)]
    runtime = {"protocol": "CHEETAH", "field": "FM64", "cheetah_2pc_config": {"ot_kind": "YACL_Ferret"}}
    device = sf.SPU({"nodes": nodes, "runtime_config": runtime}, link_desc=_LINK)
    sf.wait(sf.PYU(NAMES[0])(lambda: 0)().to(device))

    started = time.perf_counter()
    model = Xgb(device).train(
        _OPTIONS | {"num_boost_round": int(trees), "max_depth": int(depth)}, features, labels
    )
    sf.wait([*model.weights, *(part for tree in model.trees for part in tree.values())])
    facts = {
        "version": sf.__version__,
        "trees": int(trees),
        "seconds": (time.perf_counter() - started) / int(trees),
    }
    sf.shutdown()
    return facts


if __name__ == "__main__":
    run_parties(party, ports=4)
