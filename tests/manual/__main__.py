"""Writes every generated part of the manual anew: python -m tests.manual"""

from tests.manual.pages import GENERATORS

for page, regenerated in GENERATORS.items():
    page.write_text(regenerated(page.read_text("utf-8")), "utf-8")
