"""What needs no cluster: links, paths, and the marks on blocks that are not run."""

import re
import unittest

from docs.pages import PAGES, README, ROOT


class Pages(unittest.TestCase):
    def test_links_lead_to_files_and_headings(self):
        anchors = {page.path: page.anchors() for page in PAGES}
        for page in PAGES:
            for path, anchor in page.links():
                with self.subTest(page=page.path.name, link=f"{path.name}#{anchor}"):
                    self.assertTrue(path.exists())
                    if anchor:
                        self.assertIn(anchor, anchors[path])

    def test_the_readme_leads_to_every_page(self):
        linked = {path for path, _ in README.links()}
        self.assertEqual({page.path for page in PAGES} - linked, {README.path})

    def test_the_source_files_that_a_page_names_exist(self):
        for page in PAGES:
            for path in re.findall(
                r"`((?:agent|client|daemon|deploy|proto|tests)/[^` ]*)", page.prose
            ):
                with self.subTest(page=page.path.name, path=path):
                    self.assertTrue(any(ROOT.glob(path)))

    def test_the_messages_that_troubleshooting_quotes_are_the_programs(self):
        folders = "agent", "client", "daemon", "proto"
        source = "".join(p.read_text() for name in folders for p in (ROOT / name).rglob("*.c"))
        source = re.sub(r'"\s+"', "", source)
        page = (ROOT / "docs/troubleshooting.md").read_text()
        tables = re.findall(r"^\| The message has .*?\n\n", page, re.MULTILINE | re.DOTALL)
        quotes = re.findall(r"^\| `([^`]*)`", "".join(tables), re.MULTILINE)
        self.assertIn("no rank is ready", quotes)
        self.assertEqual([q for q in quotes if q.replace("DIR", "%s") not in source], [])

    def test_all_code_is_in_blocks_that_are_found(self):
        for page in PAGES:
            with self.subTest(page=page.path.name):
                self.assertIsNone(re.search(r"```|~~~|<pre|\n\n(    |\t)", page.prose))

    def test_a_block_that_is_not_run_says_what_checks_it(self):
        for block in (block for page in PAGES for block in page.blocks if block.mark):
            with self.subTest(block.where):
                if quoted := re.fullmatch(r"quoted from (\S+)", block.mark):
                    source = (ROOT / quoted[1]).read_text()
                    for line in block.text.splitlines():
                        self.assertTrue(line.strip() in source, f"{quoted[1]} lacks: {line}")
                elif covered := re.fullmatch(r"not run: .+ see ((?:tests|\.ci)/\S+)", block.mark):
                    self.assertTrue((ROOT / covered[1]).is_file())
                else:
                    self.assertEqual((block.mark, block.language), ("a drawing", "text"))
