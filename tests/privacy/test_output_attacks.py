"""The attacks on a sealed model's scores succeed without the bounds, and gain little under tight ones."""

import numpy as np

from secureboost.audit import outputs


def test_the_bounds_stop_what_otherwise_reads_the_table(monkeypatch):
    monkeypatch.setattr(outputs, "_UNBOUNDED_SCORES", 60)
    rng = np.random.default_rng(0)
    own, passive = rng.integers(0, 8, (600, 6)), rng.integers(0, 4, (600, 10))
    labels = own.sum(axis=1) + 3 * passive.sum(axis=1) + rng.normal(0, 4, 600)
    found = outputs.attack_outputs(own, passive, labels, max_scores_per_person=4)
    assert len(found.attacks) == 3 and found.ordinary < 0.35
    for attack in found.attacks:
        assert attack.bounded <= found.ordinary + 0.1 < found.ordinary + 0.2 < attack.unbounded, attack
