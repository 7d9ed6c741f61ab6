"""An additive model's guards change nothing for what it has seen."""

import numpy as np
import pytest

from secureboost.boosting.forest import Forest, StoredForest
from tests.boosting.harness import make_labels, matrix, train, train_xgboost

RANDOM = np.random.default_rng(1)
TABLE = RANDOM.integers(0, 8, (600, 6)).astype(np.float32)
SIGNAL = np.sin(TABLE * RANDOM.uniform(0.3, 0.9, 6)).sum(axis=1) + RANDOM.normal(0, 0.3, 600)
SIGNAL -= SIGNAL.mean()


def test_seen_values_get_xgboosts_predictions():
    labels, _ = make_labels("reg:squarederror", SIGNAL)
    alone = [[f"x{position}"] for position in range(6)]
    theirs = train_xgboost(matrix(TABLE, labels), interaction_constraints=alone).predict(matrix(TABLE))
    np.testing.assert_allclose(train(TABLE, labels, ensemble="additive").predict(TABLE), theirs, atol=1e-4)


def test_held_out_rows_in_unseen_bins_have_the_margins_of_a_prediction():
    labels, classes = make_labels("multi:softprob", SIGNAL)
    table, held_out = TABLE.copy(), np.arange(600) >= 500
    table[550:] = np.nan
    model = train(
        table, labels, classes, rows=~held_out, validation=held_out, ensemble="additive", subsample=0.8
    )
    np.testing.assert_array_equal(model.margins(table), model.progress.margins)
    stored = Forest.from_stored(StoredForest.model_validate_json(model.forest.to_stored().model_dump_json()))
    flat = stored.flat
    constant = stored.base_margin + np.bincount(flat.outputs, flat.means[flat.roots])
    assert model.progress.margins[550:] == pytest.approx(np.tile(constant, (50, 1)))
