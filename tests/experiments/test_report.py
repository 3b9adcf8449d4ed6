import base64
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.experiments.records import make_run, runs

NAMES = ["<script>document.title=1</script>", r"_$\nothing{$ & 图", "</td><img src=x>"]
BROWSER_FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
BROWSER_FLAGS += " --disable-component-update --disable-sync --user-data-dir=profile --dump-dom"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def report(capsys):
    for number, name in enumerate(NAMES):
        make_run(str(number), [0.5, 0.1 * number], name, keys={"<b>.wc": f"<i>{number}"})
    runs(capsys, "annotate", "0", "<h1>note</h1>")
    assert runs(capsys, "compare", "--out", "report.html").endswith("Wrote report.html\n")
    return Path("report.html").resolve()


def check_page(text):
    page = Page(text)
    tags = [tag for tag, _ in page.tags]
    assert not {"script", "link", "b", "i"} & set(tags)
    assert (tags.count("img"), tags.count("h1"), tags.count("tr")) == (1, 1, 4)
    assert {*NAMES, "3 runs", "<b>.wc=", "<i>2", "<h1>note</h1>"} <= set(page.texts)


def test_names_stay_text_in_the_page_and_the_plot(report):
    text = report.read_text("utf-8")
    check_page(text)
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', text)
    plot = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
    assert {*NAMES, "Training", "Validation", "Error rate (cost[1])"} <= set(plot.itertext())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_reads_the_same(report):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *BROWSER_FLAGS.split(), *as_root, report.as_uri()]
    check_page(subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout)


def test_a_picture_of_many_runs_and_of_an_untested_one(capsys):
    for number in range(12):
        make_run(str(number), [0.5, 0.3][:number])
    runs(capsys, "compare", "--out", "curves.png", "--out", "curves.svg")
    assert Image.open("curves.png").size == (1200, 480)
    assert "2 more" in Path("curves.svg").read_text()
