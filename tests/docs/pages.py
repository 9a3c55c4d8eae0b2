"""The manual's pages, as prose and fenced blocks.

A comment on the line before a fence says why that block is not run:

    <!-- not run: REASON; see PATH -->     PATH is the test that covers it
    <!-- quoted from PATH -->              each of its lines must be in that file
    <!-- a drawing -->                     for the language `text` only
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(
    r"^(?:<!-- (?P<mark>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    where: str
    language: str
    text: str
    mark: str | None


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text()
        self.prose = FENCED.sub("", self.text)
        self.blocks = [self.block(found) for found in FENCED.finditer(self.text)]

    def block(self, found):
        line = self.text.count("\n", 0, found.start("language")) + 1
        where = f"{self.path.relative_to(ROOT)}:{line}"
        return Block(where, found["language"], found["text"], found["mark"])

    def links(self):
        """The relative ones, as (file, anchor)."""
        targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", self.prose))
        parts = (target.partition("#") for target in targets if "://" not in target)
        return [
            ((self.path.parent / name).resolve() if name else self.path, anchor)
            for name, _, anchor in parts
        ]

    def anchors(self):
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


README = Page(ROOT / "README.md")
PAGES = [README, *map(Page, sorted(ROOT.glob("docs/*.md")))]
