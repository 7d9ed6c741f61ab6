"""The README's examples run, and the manual's names and links are real."""

import inspect
import re
from dataclasses import fields, is_dataclass

import pytest

import secureboost
from secureboost import options
from secureboost.cli import make_app
from tests.manual import ROOT, blocks, run_shell

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readmes_examples(tmp_path):
    (tmp_path / "example.py").write_text(*blocks("README.md", "python"))
    printed = run_shell("".join([*blocks("README.md"), "python example.py"]), tmp_path).stdout
    assert (tmp_path / "trial/predictions.csv").read_text().startswith("customer,prediction\nC")
    assert re.search(r"\[\[0\.\d+ +0\.\d+ *\]", printed)


def test_the_reference_lists_every_command():
    app, page = make_app(), (ROOT / "docs/reference.md").read_text()
    commands = {each.name for each in (*app.registered_commands, *app.registered_groups)}
    assert len(commands) > 20
    assert commands <= set(re.findall(r"`(\w+)`", page))


def test_the_options_page_gives_every_option_and_its_default():
    page = (ROOT / "docs/options.md").read_text()
    rows = re.findall(r"^\| `--([\w-]+)` \| (.*?) \|", page, re.MULTILINE)
    listed = {(name.replace("-", "_"), default) for name, default in rows}
    kinds = [kind for kind in vars(options).values() if is_dataclass(kind)]
    declared = {(each.name, each.default) for kind in kinds for each in fields(kind) if each.metadata}
    assert {name for name, _ in listed} == {name for name, _ in declared}
    assert {(name, f"`{default}`") for name, default in declared if default is not None} <= listed


def signature(function):
    """As the reference writes it, without `self` and types."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{function.__name__}{inspect.Signature(bare)}"


@pytest.mark.parametrize("name", secureboost.__all__)
def test_the_api_page_has_every_public_name(name):
    page, public = (ROOT / "docs/api.md").read_text(), getattr(secureboost, name)
    assert f"`{signature(public) if inspect.isfunction(public) else name}" in page
    ours = [kind for kind in getattr(public, "__mro__", []) if kind.__module__.startswith("secureboost.api")]
    # `folder` is for the package's own use, and scikit-learn adds the `set_` methods.
    for member in {key for kind in ours for key in vars(kind) if not re.match(r"_|folder$|set_", key)}:
        value = getattr(public, member)
        assert f"`{signature(value) if callable(value) else member}`" in page


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[2:])


@pytest.mark.parametrize("page", ["architecture.md", "walkthrough.md"])
def test_the_contributors_pages_name_real_code(page):
    text = (ROOT / "docs" / page).read_text()
    for name, path in re.findall(r"(?:`(\w+)`\s+in\s+)?`([\w/]+\.py)`", text):
        file = ROOT / path if (ROOT / path).exists() else ROOT / "secureboost" / path
        assert file.exists(), path
        assert not name or re.search(rf"(def |class |^){name}\b", file.read_text(), re.MULTILINE), name
