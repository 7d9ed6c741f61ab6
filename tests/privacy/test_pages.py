"""The policy page and the threat model say what the product does."""

import json
import re
import shlex

import pytest

from secureboost.party.config import Grant
from secureboost.protocol.modes import MODES, Fact
from tests.manual import ROOT, blocks
from tests.parties import cli, make_frames
from tests.privacy.recorded import SMALL


def who_learns_what():
    rows = [["Who", "Learns", *(f"`{name}`" for name in MODES)], ["---"] * (2 + len(MODES))]
    for fact in Fact:
        who = "Every party" if fact.role == "every party" else f"{fact.role.capitalize()} party"
        rows.append([who, fact.text, *("yes" if fact in mode.reveals else "no" for mode in MODES.values())])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_threat_model_says_what_each_mode_reveals():
    page, expected = (ROOT / "docs/threat-model.md").read_text(), who_learns_what()
    (table,) = re.findall(r"<!-- who learns what -->\n(.*?)<!-- end -->", page, re.DOTALL)
    assert table == expected, f"The table in docs/threat-model.md should be:\n\n{expected}"


def test_the_policy_page_lists_every_logged_event():
    source = "".join(file.read_text() for file in ROOT.glob("secureboost/**/*.py"))
    logged = set(re.findall(r'\.log\(\s*"(\w+)"', source))
    table = (ROOT / "docs/policy.md").read_text().partition("## Logs")[2]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| [^|]*", table, re.MULTILINE)))
    assert len(logged) > 15 and logged <= set(listed)


def test_the_policy_page_lists_every_term_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/policy.md").read_text(), re.MULTILINE))
    defaults = Grant.new([]).model_dump()
    assert defaults.keys() <= listed.keys()
    for term in defaults.keys() - {"columns", "until"}:
        assert json.loads(listed[term].strip("`")) == defaults[term]


@pytest.mark.usefixtures("same_key", "without_aimed_scores")
def test_every_command_on_both_pages_runs(parties, monkeypatch):
    monkeypatch.chdir(parties.root)
    active, passive = make_frames(100, widths=(1, 2), overlap=1)
    parties.share("telco", "earlier", passive)
    parties.train(active, "earlier", "credit", *SMALL)
    parties.write("bank", active.set_axis(["customer", "age", "default"], axis=1))
    parties.write("customers", passive.set_axis(["customer", "late_bills", "plan"], axis=1))
    parties.write("objections", passive[["id"]][:3].set_axis(["customer"], axis=1))
    script = "".join(blocks("docs/threat-model.md") + blocks("docs/policy.md")).replace("\\\n", "")
    said = [cli(*shlex.split(line)[1:]).stdout for line in script.splitlines()]
    assert "Leaf purity" in said[0] and re.search(r"disclosure_limit +0\.07", "".join(said))
    assert cli("policy", "telco", "--json").json == {"grants": []}
