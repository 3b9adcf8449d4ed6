import argparse
import re
import subprocess

import pytest

from gpumodel.commands.completion import whole_parser
from gpumodel.version import VERSION
from tests.manual.pages import DOCS, GENERATORS, REFERENCE
from tests.net.manual import GENERATED

ROOT = DOCS.parent
MOST_WORDS = 22_000
# These are mostly generated. Every other page counts, but for its generated tables.
GENERATED_PAGES = {REFERENCE / name for name in ("commands.md", "layers.md", "options.md", "python.md")}
OTHER_PROGRAMS = {"--bind-to", "--find-links", "--force-reinstall", "--host", "--kill-on-bad-exit", "--logdir", "--mpi"}
OTHER_PROGRAMS |= {"--no-deps", "--job-name", "--dependency", "--requeue", "--signal", "--open-mode"}


def tracked(*patterns):
    listing = subprocess.run(["git", "-C", ROOT, "ls-files", "-z", *patterns], capture_output=True, text=True).stdout
    if not listing:
        pytest.skip("this is no checkout")
    return [ROOT / name for name in listing.split("\0")[:-1]]


def option_spellings(parser):
    for action in parser._actions:
        yield from action.option_strings
        for branch in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from option_spellings(branch)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", GENERATORS, ids=lambda page: page.name)
def test_generated_parts_are_fresh(page):
    text = page.read_text("utf-8")
    assert GENERATED.search(text)
    assert text == GENERATORS[page](text), "run: python -m tests.manual"


def test_the_manual_is_short():
    written = [page.read_text("utf-8") for page in DOCS.rglob("*.md") if page not in GENERATED_PAGES]
    assert 0 < sum(len(GENERATED.sub("", text).split()) for text in written) <= MOST_WORDS


def test_the_start_pages_and_guides_name_only_real_options():
    pages = [*DOCS.glob("start/*.md"), *DOCS.glob("guides/*.md"), DOCS / "troubleshooting.md", ROOT / "README.md"]
    named = {word for page in pages for word in re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", page.read_text("utf-8"))}
    assert named - set(option_spellings(whole_parser())) == OTHER_PROGRAMS


def test_links_lead_somewhere_in_the_repository():
    broken = []
    for page in tracked("*.md"):
        for path, anchor in re.findall(r"\]\((?!https://)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, path, anchor))
    assert broken == []


def test_pages_that_the_code_names_exist():
    texts = (file.read_text("utf-8") for file in tracked("*.py", "*.cfg", "*.h", "*.cpp", "*.sh", "Makefile"))
    named = {name for text in texts for name in re.findall(r"\b(?:docs|csrc|tests)/[\w/-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[0] == VERSION
