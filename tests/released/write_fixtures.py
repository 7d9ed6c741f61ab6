"""Writes `format1/`: what users of the release c009d76 have on their disks, and the results that it gave.

It runs against a checkout of that release, never against today's code:

    PYTHONPATH=RELEASE python tests/released/write_fixtures.py NEW_FOLDER

The committed files are evidence. Do not write them again to make a test pass. All data is made up.
"""

import json
import pickle
import sqlite3
import sys
from contextlib import chdir, closing, suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

from secureboost import Party, SecureBoostClassifier, SecureBoostRegressor
from secureboost.party import certificates
from tests.faults.shortcuts import after_round, press_ctrl_c
from tests.parties import OPEN_TERMS, Parties, cli

ROWS = 240
LABELS = "default", "grade", "loss", "claims", "outcome"
SMALL = "--n-estimators=2", "--max-depth=2", "--max-bin=6"
PHONES = "--peer=telco:phones"
# By name: the label, then the options.
MODELS = {
    "blind": ("default", PHONES, "--max-depth=3"),
    "classic": ("default", PHONES, "--mode=classic", "--monotone-constraints=telco.f1=1"),
    "rl": ("default", PHONES, "--mode=rl", "--n-estimators=3"),
    "named": ("outcome", PHONES, "--positive-class=bad", "--objective=binary:exponential"),
    "classes": ("grade", PHONES),
    "regression": ("loss", PHONES, "--validation-fraction=0.2", "--early-stopping-rounds=2"),
    "poisson": ("claims", PHONES, "--objective=count:poisson", "--base-margin=exposure", "--weight=weight"),
    "additive": ("default", PHONES, "--ensemble=additive", "--n-estimators=4"),
    "gbdt": ("loss", PHONES, "--ensemble=gbdt"),
    "cart": ("grade", PHONES, "--ensemble=cart", "--n-estimators=1"),
    "forest": ("default", PHONES, "--ensemble=forest"),
    "left": ("default", PHONES, "--join=left"),
    "continued": ("default", PHONES, "--continue-from=blind", "--n-estimators=1"),
    "three": ("default", PHONES, "--peer=shop:baskets", "--max-depth=1", "--drop=telco.f1,income"),
    "alone": ("default",),
}


def write_tables():
    rng = np.random.default_rng(0)
    ids = [f"{number:05d}" for number in range(ROWS)]

    def dates():
        days = rng.integers(0, 900, ROWS)
        return days / 450 - 1, (np.datetime64("2021-01-01") + days).astype(str)

    def with_gaps(values):
        return pd.Series(values).mask(rng.random(ROWS) < 0.08)

    income, late, spend = rng.normal(size=(3, ROWS))
    region = rng.choice(
        ["North", "south", "East side", "Zürich", "rare"], ROWS, p=[0.3, 0.3, 0.2, 0.18, 0.02]
    )
    plan = rng.choice(["Prepaid", "basic", "Family", "PRO"], ROWS)
    roaming = rng.random(ROWS) < 0.4
    (opened_at, opened), (joined_at, joined) = dates(), dates()
    signal = late - income + 1.5 * spend + 1.7 * (opened_at + joined_at) + 1.5 * roaming
    signal += 2 * np.isin(region, ["North", "Zürich"]) + 2.2 * np.isin(plan, ["Prepaid", "PRO"])
    signal -= signal.mean()
    bank = {
        "income": with_gaps((50 + 10 * income).round(1)),
        "region": with_gaps(region),
        "opened": with_gaps(opened),
        "default": (signal > 0).astype(int),
        "outcome": np.where(signal > 0.5, "bad", "good"),
        "grade": np.array(["low", "Mid", "high"])[np.digitize(signal, [-1.2, 1.2])],
        "loss": (20 + signal).round(2),
        "claims": rng.poisson(np.exp(signal / 4)),
        "exposure": rng.uniform(-0.5, 0.5, ROWS).round(1),
        "weight": rng.integers(1, 4, ROWS),
    }
    phones = {
        "late": with_gaps((5 + late).round(2)),
        "plan": with_gaps(plan),
        "joined": with_gaps(joined),
        "roaming": np.where(roaming, "true", "false"),
        "unshared": rng.integers(0, 9, ROWS),
    }
    loans = pd.DataFrame({"id": ids} | bank)
    loans.to_csv("loans.csv", index=False)
    loans.head(50).to_csv("applicants.csv", index=False)
    pd.DataFrame({"id": ids} | phones).sample(frac=0.9, random_state=1).to_csv(
        "telco/phones.csv", index=False
    )
    pd.DataFrame({"id": ids[3:40:6]}).to_csv("telco/objections.csv", index=False)
    pd.DataFrame({"id": ids, "spend": (30 + 5 * spend).round(2)}).to_csv("shop/baskets.csv", index=False)


def training(model, label, *options):
    """The command's arguments. Of an option given twice, the last counts."""
    text = " ".join(options)
    unused = [column for column in (*LABELS, "exposure", "weight") if column != label and column not in text]
    drop = [] if "--continue-from" in text else [f"--drop={','.join(unused)}"]
    named = ["--id=id", f"--label={label}", f"--model={model}"]
    return ["train", "bank", "loans.csv", *named, *SMALL, *drop, *options]


def write_models():
    for name, recipe in MODELS.items():
        cli(*training(name, *recipe))
    for depth in 1, 2, 3, 1:
        cli(*training("versions", "default", PHONES, "--n-estimators=1", f"--max-depth={depth}"))
    cli("models", "bank", "versions@4", "--delete")
    cli("models", "bank", "versions@2", "--make-current")
    cli(*training("revoked", "default", PHONES, "--n-estimators=1"))
    cli("revoke", "telco", "revoked", "--with=bank")


def write_unfinished_run():
    options = "default", PHONES, "--n-estimators=4", "--subsample=0.8", "--validation-fraction=0.2"
    cli(*training("unbroken", *options))
    with after_round(2, press_ctrl_c), suppress(KeyboardInterrupt):
        cli(*training("unfinished", *options))
    return training("unfinished", *options)


def write_estimators():
    # Party.open would store an absolute path.
    federation = Party(Path("bank"), "bank").connect("telco:phones", id="id")
    loans, results = pd.read_csv("loans.csv", dtype={"id": str}), {}
    X = loans[["id", "income", "region", "opened"]]
    for name, kind, y in (
        ("classifier", SecureBoostClassifier, loans.grade),
        ("regressor", SecureBoostRegressor, loans.loss),
    ):
        estimator = kind(federation, n_estimators=1, max_depth=2, max_bin=6, learning_rate=0.5)
        Path(f"{name}-unfitted.pickle").write_bytes(pickle.dumps(estimator))
        estimator.fit(X, y)
        # After a prediction the estimator also holds its trees in their working form.
        Path(f"{name}-unused.pickle").write_bytes(pickle.dumps(estimator))
        scores = getattr(estimator, "predict_proba", estimator.predict)(X.head(50))
        Path(f"{name}-used.pickle").write_bytes(pickle.dumps(estimator))
        np.savetxt(f"expected/{name}.txt", scores, "%.12g")
        parameters = {key: value for key, value in estimator.get_params().items() if key != "federation"}
        results[name] = {"parameters": parameters, "features": estimator.feature_names_}
    return results


def write_results():
    listed = cli("models", "bank", "--json").json["models"]
    for model in (each["model"] for each in listed if not each["model"].startswith(("fit-", "revoked"))):
        cli("predict", "bank", "applicants.csv", f"--model={model}", f"--out=expected/{model}.csv")
    cli("explain", "bank", "applicants.csv", "--model=additive", "--out=expected/reasons.csv")
    cli("handover", "telco", "blind", "--with=bank", "--out=handed-part.json")
    cli("export", "bank", "--model=blind", "--share=handed-part.json", "--out=expected/exported.json")
    cli("curves", "bank", "--model=additive", "--for=telco", "--out=handed-curves.json")
    return {
        "models": listed,
        "own curves": cli("curves", "bank", "--model=additive", "--json").json["curves"],
        "handed curves": cli("curves", "telco", "--from=handed-curves.json", "--json").json["curves"],
        "drift": cli("drift", "bank", "loans.csv", "--model=blind", "--json").json,
        "parts": {name: cli("models", name, "--json").json["shares"] for name in ("telco", "shop")},
        "grants": {name: cli("policy", name, "--json").json["grants"] for name in ("telco", "shop")},
    }


def make_portable():
    """Take out the private keys, the locks, most of each log, and the paths of the machine that ran this."""
    for path in [*Path().glob("*/identity.key"), *Path().rglob("*.lock")]:
        path.unlink()
    for log in Path().glob("*/log.jsonl"):
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:12]))
    for name in "telco", "shop":
        config = tomlkit.parse((file := Path(name, "party.toml")).read_text())
        for dataset in config["datasets"].values():
            for key in {"file", "opted_out"} & set(dataset):
                dataset[key] = Path(dataset[key]).name
        file.write_text(tomlkit.dumps(config))
        with closing(sqlite3.connect(Path(name, "ledger.sqlite"), isolation_level=None)) as ledger:
            for table, column in ("marks", "mark"), ("marks", "account"), ("spent", "account"):
                ledger.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, '/srv')", [str(Path.cwd())]
                )
            ledger.execute("VACUUM")


def main(root):
    # The certificates are then expired whenever a test runs, so that no later date changes anything.
    certificates.LIFETIME = timedelta(minutes=2)
    (root / "expected").mkdir(parents=True)
    with chdir(root):
        with Parties(".", ("telco", "shop")):
            write_tables()
            cli(
                *("share", "telco", "phones", "telco/phones.csv", "--id=id", "--with=bank"),
                *("--columns=late,plan,joined,roaming", "--opted-out=telco/objections.csv"),
                *("--until=9999-12-31", "--reason=late=Bills paid late"),
                *(f"--set={term}" for term in OPEN_TERMS),
            )
            cli("share", "shop", "baskets", "shop/baskets.csv", "--id=id", "--with=bank")
            write_models()
            results = {"unfinished": write_unfinished_run(), "estimators": write_estimators()}
            results |= write_results()
        Path("expected/results.json").write_text(json.dumps(results, separators=(",", ":")) + "\n")
        make_portable()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
