"""What a newcomer meets first: help pages, the progress bar, and two names for the id."""

import io
import re
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

from secureboost import SecureBoostClassifier, simulate
from secureboost.cli import output
from secureboost.cli.output import Terminal
from secureboost.cli.pages import VERBS
from secureboost.errors import InputError
from tests.parties import cli

IDS = np.arange(120)
LOANS = pd.DataFrame({"customer": IDS, "income": IDS % 7, "bad": IDS % 2})
BUREAU = pd.DataFrame({"reference": IDS, "arrears": IDS % 2})[:100]


def test_help_lists_each_verb_once_and_cuts_no_summary():
    page = cli("-h").stdout.partition("--help")[2]
    listed = re.findall(r"^  ([a-z]+)  +[A-Z]", page, re.MULTILINE)
    assert listed == [verb for verbs in VERBS.values() for verb in verbs]
    assert "..." not in page
    assert cli("--version").stdout == f"secureboost {version('secureboost')}\n"


def test_a_long_help_page_has_sections_and_loses_no_option():
    page = cli("train", "--help").stdout
    assert page.startswith("Usage: ") and " train DIR FILE [OPTIONS]\n" in page
    order = [
        "Options:",
        "--peer",
        "Validation:",
        "--early-stopping-rounds",
        "Model:",
        "--max-depth",
        "\n  --engine",
    ]
    assert sorted(order, key=page.index) == order
    options = re.findall(r"^  (--[\w-]+)", page, re.MULTILINE)
    assert len(options) == len(set(options)) > 45


def test_a_slow_first_round_does_not_set_the_time_left(monkeypatch, capsys):
    clock = iter([0, 0, 600, 610])
    with monkeypatch.context() as patch:
        patch.setattr(output.time, "monotonic", lambda: next(clock))
        terminal = Terminal()
        for done in range(3):
            terminal.round_done(done, 5, {})
    assert capsys.readouterr().err == "round 1/5\nround 2/5, 30 s left\n"


def test_a_terminal_shows_a_bar_before_the_first_round(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", screen := Screen())
    with Terminal():
        pass
    assert "preparing" in screen.getvalue()


def test_simulate_takes_another_name_for_the_passive_id(tmp_path):
    LOANS.to_csv(tmp_path / "loans.csv", index=False)
    BUREAU.to_csv(tmp_path / "bureau.csv", index=False)
    files = ["--active", tmp_path / "loans.csv", "--passive", tmp_path / "bureau.csv", "--out", tmp_path]
    arguments = ["simulate", *files, "--id=customer", "--label=bad", "--n-estimators=1", "--json"]
    with pytest.raises(InputError, match=r"bureau\.csv has no column 'customer'.* --passive-id"):
        cli(*arguments)
    result = cli(*arguments, "--passive-id=reference")
    assert (result.json["rows"], result.json["metrics"]["train"]["auc"]) == (100, 1)
    assert "--validation-fraction" in result.stderr


def test_python_mistakes_are_named_at_the_callers_line():
    with pytest.raises(InputError, match="Give each passive party a name"), simulate(BUREAU, id="reference"):
        pass
    X, y = LOANS.drop(columns="bad"), LOANS["bad"]
    with simulate({"bureau": BUREAU}, id="customer", passive_id="reference") as federation:
        model = SecureBoostClassifier(federation, n_estimators=1).fit(X, y)
        with pytest.warns(UserWarning, match="20 of 120 rows") as caught:
            assert model.predict(X)[:100].tolist() == y[:100].tolist()
    assert caught[0].filename == __file__
    with pytest.raises(InputError, match=r"only inside the `with simulate"):
        model.predict(X)
