import shutil

import numpy as np
import pytest

from tests.parties import Parties, cli, make_frames

HOSTILE = "<img src=x onerror=alert(1)>\"'&{{7*7}}</style></svg><script>alert(2)</script>"
LONG = "W" * 150


class Reports:
    """A bank with three models, whose telco keeps its column names to itself and whose shop publishes its."""

    hostile = HOSTILE

    def __init__(self, parties):
        self.parties, rng = parties, np.random.default_rng(0)
        bank, self.telco, shop = make_frames(500, (2, 2, 1), regression=True, overlap=0.95)
        self.telco["p1c0"] += 987_654
        shop = shop.rename(columns={"p2c0": f"{HOSTILE} of the shop"})
        parties.share("telco", "customers", self.telco)
        parties.share("shop", "customers", shop, "--publish-names")
        bank["amount"] = bank["y"] + 0.4 * (bank["p0c0"].fillna(5) - 5)
        bank["y"] = (bank["amount"] > bank["amount"].median()).astype(int)
        noisy = bank["amount"] + rng.normal(0, 2, len(bank))
        bank[HOSTILE] = np.where(noisy > noisy.median(), f"{HOSTILE} text", LONG)
        bank = bank.rename(columns={"p0c1": LONG})
        self.train_rows, self.test_rows = bank[:330], bank[330:]

    def train(self, model, labels, *options, peers=True):
        for name, rows in (("train", self.train_rows), ("test", self.test_rows)):
            self.parties.write(f"{model}-{name}", rows.assign(y=labels(rows)).drop(columns="amount"))
        named = self.parties.peers("customers") if peers else []
        file = self.parties.root / f"{model}-train.csv"
        cli("train", self.parties.bank, file, "--id=id", "--label=y", f"--model={model}", *named, *options)

    def report(self, model, *options, rows="test", suffix=".html"):
        out = self.parties.root / f"{model}-{rows}{suffix}"
        file = [self.parties.root / f"{model}-{rows}.csv"] if rows else []
        cli("report", self.parties.bank, *file, "--model", model, "--out", out, *options)
        return out


@pytest.fixture(scope="session")
def reports(tmp_path_factory):
    def classes(rows):
        return np.array([f"{HOSTILE} class", LONG, "plain"])[np.digitize(rows["amount"], [20.5, 22])]

    with Parties(tmp_path_factory.mktemp("report"), ("telco", "shop")) as parties:
        made = Reports(parties)
        made.train("binary", lambda rows: rows["y"], "--n-estimators=3", "--validation-fraction=0.2")
        made.train("own", lambda rows: rows["y"], "--n-estimators=3", peers=False)
        made.train("classes", classes, "--n-estimators=1", "--max-depth=4", "--mode=classic")
        made.train(
            "additive",
            lambda rows: rows["amount"],
            "--n-estimators=10",
            "--ensemble=additive",
            "--max-depth=2",
        )
        yield made


@pytest.fixture(scope="session")
def pages(reports):
    return {model: reports.report(model) for model in ("binary", "classes", "additive")}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
