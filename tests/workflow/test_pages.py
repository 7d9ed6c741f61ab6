"""The commands, snippets and example of the manual, run in this process to save their start-up."""

import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

from secureboost import simulate
from tests.boosting.harness import assert_close
from tests.manual import ROOT, blocks
from tests.parties import Parties, cli
from tests.workflow.lending import make_lending, own


def test_the_workflow_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lending, names = make_lending(1350), {"id": "customer", "y": "default"}
    pooled, _ = lending.labelled()
    months = np.resize([f"2025-{month:02d}-01" for month in range(7, 12)], len(pooled))
    own(pooled, "y").assign(month=months).rename(columns=names).to_csv("loans.csv", index=False)
    own(pooled).rename(columns=names).to_csv("applicants.csv", index=False)
    lending.telco.drop(columns="plan").rename(columns=names).to_csv("phones.csv", index=False)
    lines = "".join(blocks("docs/workflow.md")).replace("\\\n", " ").splitlines()
    with Parties(tmp_path):
        shown = "".join(cli(*shlex.split(line)[1:]).stdout for line in lines)
    assert "2025-11-01" in shown and "Bills paid late" in Path("reasons.csv").read_text()
    assert set(pd.read_csv("card.csv").feature) == {"(constant)", "income"}
    booster = xgboost.Booster(model_file="risk.json")
    assert booster.feature_names == ["income", "age", "late", "calls"]
    assert pd.read_csv("scores.csv").points.between(400, 600).all()


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (first, *others), names = blocks("docs/python.md", "python"), {}
    exec(first, names)
    with simulate({"lab": names["lab"]}, "patient", out="parties"):
        exec(others[0], names)
        ours = names["model"].predict_proba(names["table"])[:, 1]
        exec("".join(others[1:]), names)
    booster = xgboost.Booster(model_file="diagnosis.json")
    assert_close(ours, booster.predict(xgboost.DMatrix(names["table"][booster.feature_names])))


def test_the_grid_search_example(capsys):
    names = runpy.run_path(ROOT / "docs" / "examples" / "grid_search.py")
    assert names["auc"] > 0.95 and len(set(names["search"].cv_results_["mean_test_score"])) == 2
    assert "Saved as diagnosis@1" in capsys.readouterr().out
