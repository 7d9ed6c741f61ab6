"""Exports and curves: what crosses between parties as a file, at an operator's own command."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost

from secureboost import Party, SecureBoostClassifier
from secureboost.cli import main
from secureboost.errors import InputError
from tests.boosting.harness import assert_close
from tests.faults.mutations import as_version_1
from tests.manual import blocks
from tests.parties import cli
from tests.workflow.lending import ALIASES, matrix_of, oracle, own


def hand_over(parties, model, folder):
    for peer in parties.passive:
        cli("handover", parties.root / peer, model, "--with=bank", "--out", folder / f"{model}-{peer}.json")
    return [f"--share={folder / f'{model}-{peer}.json'}" for peer in parties.passive]


def dated(frame):
    return frame.assign(late=pd.to_datetime(20_000 + frame.late, unit="D").dt.strftime("%Y-%m-%d"))


def test_the_exported_model_predicts_the_same_in_xgboost(parties, lending, tmp_path):
    pooled, _ = lending.labelled("multi:softprob", "left")
    parties.share("telco", "clash", dated(lending.telco))
    parties.share("shop", "clash", lending.shop.rename(columns={"spend": "age"}))
    parties.train(own(pooled, "y"), "clash", "leaving", "--n-estimators=2", "--join=left")
    parties.train(own(pooled, "y"), "clash", "staying", "--n-estimators=1", "--max-depth=1")
    shares, out = hand_over(parties, "leaving", tmp_path), tmp_path / "model.json"
    export = ["export", parties.bank, "--model=leaving", "--out", out]
    with pytest.raises(InputError, match="needs the part of shop"):
        cli(*export, shares[0], shares[0])
    with pytest.raises(InputError, match="another training run"):
        cli(*export, *hand_over(parties, "staying", tmp_path))
    assert not out.exists()
    cli(*export, *reversed(shares))
    frame = dated(pooled).rename(columns={"spend": "shop.age"}).assign(plan=pooled.plan.str.title())
    names = {"booster": xgboost.Booster(model_file=out), "frame": frame, "json": json, "xgboost": xgboost}
    exec(*blocks("docs/models.md", "python"), names := names | {"pandas": pd})
    assert "late" in names["booster"].get_score() and names["booster"].attr("dates") == '["late"]'
    assert_close(
        parties.predict(own(pooled), "leaving").filter(like="probability").to_numpy(), names["scores"]
    )
    assert '"handover"' in (parties.root / "shop" / "log.jsonl").read_text()


def test_each_owner_reads_its_own_curves(parties, federation, lending, tmp_path):
    pooled, _ = lending.labelled()
    model = SecureBoostClassifier(
        federation, ensemble="additive", n_estimators=6, max_depth=2, mode="classic"
    )
    model.fit(own(pooled), pooled.y).save("card")
    alone = [[alias] for alias in ALIASES.values()]
    booster = oracle(pooled, n_estimators=6, max_depth=2, interaction_constraints=alone)
    theirs = booster.predict(matrix_of(pooled), pred_contribs=True, approx_contribs=True)
    cli("curves", parties.bank, "--model=card", "--for=telco", "--out", file := tmp_path / "telco.json")
    assert not any(word in file.read_text() for word in ("income", "shop", "cover", "gain"))
    handed = cli("curves", parties.root / "telco", "--from", file, "--json").json["curves"]
    constant, *mine = model.curves()
    assert constant.margin == pytest.approx(theirs[0, -1], abs=1e-5)
    curves = pd.concat([pd.DataFrame(mine), pd.DataFrame(handed)])
    assert set(curves.feature) >= {"income", "late", "plan"} and "spend" not in set(curves.feature)
    for column, curve in curves.groupby("feature"):
        by_value = (
            pd.Series(theirs[:, list(ALIASES).index(column)]).groupby(pooled[column], dropna=False).mean()
        )
        if column == "plan":
            curve = curve.set_index("bin").loc[by_value.index]
        np.testing.assert_allclose(curve.margin, by_value, atol=1e-5)
    np.testing.assert_allclose(curves.points, -curves.margin * 20 / np.log(2))
    card = constant.points - theirs[:, :-1].sum(axis=1) * 20 / np.log(2)
    assert_close(model.predict_points(own(pooled)), card)
    with pytest.raises(InputError, match="for another party"):
        Party.open(parties.root / "shop").read_curves(file)
    damaged = as_version_1(file.read_text())
    damaged["steps"][0][2] = [10_000]
    file.write_text(json.dumps(damaged))
    with pytest.raises(InputError, match="does not fit"):
        Party.open(parties.root / "telco").read_curves(file)


def test_a_handed_file_cannot_drive_the_terminal(parties, tmp_path, monkeypatch):
    handed = {
        "format_version": 1,
        "run": "",
        "snapshot": "",
        "scale": [["y"], None],
        "steps": [],
        "\x1b[2Jkey": 1,
    }
    (file := tmp_path / "handed.json").write_text(json.dumps(handed))
    monkeypatch.setattr("sys.argv", ["secureboost", "curves", str(parties.bank), f"--from={file}"])
    for process_wide in "signal.signal", "gc.set_threshold", "atexit.register":
        monkeypatch.setattr(process_wide, lambda *_: None)
    with pytest.raises(SystemExit, match=r"not valid:  \[2Jkey"):
        main()
