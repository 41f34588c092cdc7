"""The README, the changelog, the manual and the model cards agree with the project."""

import re
from pathlib import Path

import pytest

from sensegate_cloud.lab.fleets.scenario import load_scenario
from sensegate_edge.config import load_config

ROOT = Path(__file__).resolve().parents[1]
MAX_PAGES = 20
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
CARDS = sorted((ROOT / "models").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL, *CARDS]
SOURCE_FOLDERS = ("common", "proto", "models", "edge", "cloud", "scripts", "tests")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    """A page's text without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """The file and the anchor of each link that stays within the project."""
    for target in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def toml_examples():
    for page in PAGES:
        blocks = re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        for number, block in enumerate(blocks, 1):
            yield pytest.param(block, id=f"{page.name}-{number}")


def test_the_manual_has_at_most_20_pages():
    assert 0 < len(MANUAL) <= MAX_PAGES


def test_the_readme_links_to_every_page():
    assert set(MANUAL) <= {file for file, _ in relative_links(ROOT / "README.md")}


@every_page
def test_links_and_their_anchors_resolve(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


@every_page
def test_the_paths_and_scripts_that_a_page_names_exist(page):
    text = page.read_text()
    paths = re.findall(rf"(?:`|python |sudo |-f )((?:{'|'.join(SOURCE_FOLDERS)})/[\w./-]*)", text)
    modules = re.findall(r"-m (scripts\.[\w.]+)", text)
    paths += [module.replace(".", "/") + ".py" for module in modules]
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_pages_that_source_files_name_exist():
    suffixes = {".py", ".sh", ".yaml", ".service", ".proto", ".html"}
    missing = [
        f"{file.relative_to(ROOT)}: {name}"
        for folder in SOURCE_FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.suffix in suffixes
        for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", file.read_text())
        if not (ROOT / name).exists()
    ]
    assert not missing


@pytest.mark.parametrize("example", list(toml_examples()))
def test_toml_examples_load(example, tmp_path):
    file = tmp_path / "example.toml"
    file.write_text(example)
    (tmp_path / "places.csv").write_text("device,room\n")
    if example.startswith("# scenario.toml"):
        for name in re.findall(r'^(?:config|data) = "(.*?)"', example, re.MULTILINE):
            (tmp_path / name).touch()
        assert load_scenario(file).node
    else:
        assert load_config(file).state_dir == tmp_path / "state"
