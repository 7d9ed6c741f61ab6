"""secretflow_boosting.py ACTIVE.csv PASSIVE.csv SCHEME TREES DEPTH: time SecretFlow's SGB.

It runs in production mode with its fastest lossless options. Binning is counted and key generation is not.
"""

import os
import time

from secretflow_parties import loopback_mb, run_parties

NAMES = ("active", "passive")
_OPTIONS = {
    # SGB takes ceil(1 / eps) bins.
    "sketch_eps": 1 / 31.5,
    "objective": "logistic",
    "learning_rate": 0.3,
    "reg_lambda": 1.0,
    "gamma": 0.0,
    "base_score": 0.0,
    "rowsample_by_tree": 1.0,
    "colsample_by_tree": 1.0,
    "tree_growing_method": "level",
    "enable_goss": False,
    "enable_quantization": False,
    "first_tree_with_label_holder_feature": False,
    "enable_packbits": True,
    "batch_encoding_enabled": True,
}


def party(rank, addresses, active_file, passive_file, scheme, trees, depth):
    if scheme == "ou":
        # GMP is the faster library for OU, and the slower for Paillier.
        os.environ["BIGINT_LIB"] = "gmp"
    import secretflow as sf
    from secretflow.ml.boost.sgb_v import Sgb

    connect(sf, rank, addresses)
    features, labels = read(sf, active_file, passive_file)
    key = _make_key(sf, scheme)
    options = _OPTIONS | {"num_boost_round": int(trees), "max_depth": int(depth)}
    started, sent = time.perf_counter(), loopback_mb()
    model = Sgb(key).train(options, features, labels)
    sf.wait([part for tree in model.trees for part in (tree.leaf_weight, *tree.split_tree_dict.values())])
    trained, sent = time.perf_counter(), loopback_mb() - sent
    sf.wait(model.predict(features))
    facts = {
        "version": sf.__version__,
        "trees": int(trees),
        "seconds": (trained - started) / int(trees),
        "mb": sent / int(trees),
        "predict_seconds": time.perf_counter() - trained,
    }
    sf.shutdown()
    return facts


def connect(sf, rank, addresses):
    parties = {name: {"address": address} for name, address in zip(NAMES, addresses, strict=True)}
    sf.init(
        ray_mode=False,
        cluster_config={"parties": parties, "self_party": NAMES[rank]},
        # The default transport listens on every interface.
        cross_silo_comm_backend="brpc_link",
        cross_silo_comm_options={
            "recv_timeout_ms": 3_600_000,
            "connect_retry_times": 600,
            "connect_retry_interval_ms": 100,
        },
        logging_level="warning",
    )


def read(sf, *files):
    import pandas as pd
    from secretflow.data import FedNdarray, PartitionWay

    def features(file):
        return pd.read_csv(file).drop(columns=["id", "y"], errors="ignore").to_numpy()

    owners = list(map(sf.PYU, NAMES))
    parts = {owner: owner(features)(file) for owner, file in zip(owners, files, strict=True)}
    labels = owners[0](lambda file: pd.read_csv(file)["y"].to_numpy())(files[0])
    sf.wait([*parts.values(), labels])
    return FedNdarray(parts, PartitionWay.VERTICAL), FedNdarray({owners[0]: labels}, PartitionWay.VERTICAL)


def _make_key(sf, scheme):
    import spu

    key = sf.HEU(
        {
            "sk_keeper": {"party": "active"},
            "evaluators": [{"party": "passive"}],
            "he_parameters": {"schema": scheme, "key_pair": {"generate": {"bit_size": 2048}}},
        },
        spu.FieldType.FM128,
    )
    sf.wait([sf.PYU(name)(lambda: 0)() for name in NAMES])
    return key


if __name__ == "__main__":
    run_parties(party)
