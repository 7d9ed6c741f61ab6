"""Merging all the parts of a model into XGBoost's JSON model format."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from secureboost.boosting.binning import LARGEST_FLOAT32, FeatureBins
from secureboost.boosting.forest import Forest
from secureboost.boosting.interfaces import Split
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.objectives import HALF_LOGIT, LINKS, LOG, LOGIT, SOFTMAX
from secureboost.boosting.tree import Tree
from secureboost.errors import InputError

FORMAT_VERSION = [2, 0, 0]
NO_PARENT = 2**31 - 1
# XGBoost refuses these in a feature's name.
NAME_CHARACTERS = str.maketrans("[]<", "()_")


def to_xgboost(forest: Forest, tables: Sequence[LookupTable], names: Sequence[str]) -> dict[str, Any]:
    """`tables` is indexed by party, and `names` by position in the pooled table.

    A text feature is given to XGBoost as its bin: the attribute `categories` lists each one's coding.
    The features in the attribute `dates` are given as days since 1970.
    """
    _check_parts(forest, tables)
    names = [name.translate(NAME_CHARACTERS) for name in names]
    if not len(set(names)) == len(names) == len(forest.features):
        raise InputError("XGBoost needs a distinct name for each feature. Prefix each with its party's name.")
    bins = [tables[feature.party].features[feature.index] for feature in forest.features]
    objective, neutral_score = _objective(forest)
    is_softmax = LINKS[forest.objective] is SOFTMAX
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(forest.trees))},
        "iteration_indptr": list(range(0, len(forest.trees) + 1, forest.outputs)),
        "tree_info": [tree.output for tree in forest.trees],
        "trees": [_tree(forest, number, tables, bins) for number in range(len(forest.trees))],
    }
    learner = {
        "attributes": {
            "categories": json.dumps(_codings(names, bins)),
            "dates": json.dumps([name for name, feature in zip(names, bins, strict=True) if feature.dates]),
        },
        "feature_names": names,
        "feature_types": ["c" if feature.categorical else "float" for feature in bins],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": neutral_score,
            "boost_from_average": "0",
            "num_class": str(forest.outputs if is_softmax else 0),
            "num_feature": str(len(names)),
            "num_target": str(1 if is_softmax else forest.outputs),
        },
        "objective": objective,
    }
    return {"learner": learner, "version": FORMAT_VERSION}


def _check_parts(forest: Forest, tables: Sequence[LookupTable]) -> None:
    for feature in forest.features:
        offered = tables[feature.party].features if feature.party < len(tables) else []
        if not 0 <= feature.index < len(offered) or offered[feature.index].bins != feature.bins:
            raise InputError(
                f"Party {feature.party}'s part is missing, or has other features than the model."
            )
    flat = forest.flat
    for node in np.flatnonzero(flat.record >= 0):
        records, record = tables[flat.party[node]].records, flat.record[node]
        found = [(tree, depth, split.feature) for tree, depth, split in records[record : record + 1]]
        if found != [(flat.tree[node], flat.depth[node], forest.features[flat.feature[node]].index)]:
            raise InputError(f"Party {flat.party[node]}'s part comes from another model.")


def _codings(names: Sequence[str], bins: Sequence[FeatureBins]) -> dict[str, Any]:
    return {
        name: {"names": feature.categories, "other": len(feature.categories) if feature.pooled else None}
        for name, feature in zip(names, bins, strict=True)
        if feature.categorical
    }


def _objective(forest: Forest) -> tuple[dict[str, Any], str]:
    """An objective with the model's link, and the base score that adds nothing to its margin."""
    link, plain = LINKS[forest.objective], {"reg_loss_param": {"scale_pos_weight": "1"}}
    if link is SOFTMAX:
        return {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(forest.outputs)}}, "0"
    if link in (LOGIT, HALF_LOGIT):
        return {"name": "binary:logistic", **plain}, "0.5"
    if link is LOG:
        parameters = {
            "count:poisson": {"poisson_regression_param": {"max_delta_step": "0.7"}},
            "reg:tweedie": {"tweedie_regression_param": {"tweedie_variance_power": "1.5"}},
        }
        return {"name": forest.objective, **parameters.get(forest.objective, plain)}, "1"
    return {"name": "reg:squarederror", **plain}, "0"


def _tree(
    forest: Forest, number: int, tables: Sequence[LookupTable], bins: Sequence[FeatureBins]
) -> dict[str, Any]:
    tree = forest.trees[number]
    # The first round carries the base margin, which XGBoost's versions store in different ways.
    weights = tree.weight * forest.tree_scale + forest.base_margin[tree.output] * (number < forest.outputs)
    weights *= 2 if LINKS[forest.objective] is HALF_LOGIT else 1
    conditions, right_categories = weights.tolist(), {}
    for node in np.flatnonzero(tree.record >= 0).tolist():
        split, feature = tables[tree.party[node]].records[tree.record[node]].split, bins[tree.feature[node]]
        if feature.categorical:
            # XGBoost wants at least one code; the missing bin's is never given to it.
            conditions[node] = 0.0
            right_categories[node] = sorted(set(range(feature.bins)) - set(split.left_bins)) or [
                feature.bins - 1
            ]
        else:
            conditions[node] = _threshold(split, feature)
    sizes = [len(codes) for codes in right_categories.values()]
    return _shape(tree, len(bins)) | {
        "id": number,
        "base_weights": weights.tolist(),
        "split_conditions": conditions,
        "split_type": [int(node in right_categories) for node in range(len(conditions))],
        "categories": [code for codes in right_categories.values() for code in codes],
        "categories_nodes": list(right_categories),
        "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
        "categories_sizes": sizes,
    }


def _shape(tree: Tree, features: int) -> dict[str, Any]:
    lefts = tree.left_children()
    return {
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(features),
            "num_nodes": str(len(lefts)),
            "size_leaf_vector": "1",
        },
        "left_children": lefts.tolist(),
        "right_children": np.where(lefts < 0, -1, lefts + 1).tolist(),
        "parents": [NO_PARENT, *tree.parents()[1:].tolist()],
        "split_indices": np.maximum(tree.feature, 0).tolist(),
        "default_left": tree.missing_left.astype(int).tolist(),
        "loss_changes": tree.gain.tolist(),
        "sum_hessian": tree.cover.tolist(),
    }


def _threshold(split: Split, feature: FeatureBins) -> float:
    bins_of_values = sum(bin < feature.bins - 1 for bin in split.left_bins)
    return (-LARGEST_FLOAT32, *feature.edges, LARGEST_FLOAT32)[bins_of_values]
