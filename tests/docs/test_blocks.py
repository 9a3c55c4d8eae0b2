"""Runs each page's blocks in order, in a scratch folder and on a cluster of that page's own.

The cluster has as many agents as the page's first `tshardctl dev --agents N`, else 3. In shown
output, `...` stands for any text. A C block without main() is included by PAGE.c.in.
"""

import contextlib
import io
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from docs.pages import PAGES, ROOT
from python.support import PATIENCE, start_cluster

from docs import premises

BUILD = Path(os.environ["TSHARD_LIBRARY"]).parents[1]
NUMBER = r"-?\d+(?:\.\d*)?"


def shown_in_comments(text, pattern):
    """What the comments say that follow the statements that match."""
    return re.findall(rf"^.*\b{pattern}.* (?:#|//) (.*)$", text, re.MULTILINE)


class Blocks(unittest.TestCase):
    def run_page(self, page):
        self.name = page.path.stem
        folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/tmp")))
        self.enterContext(contextlib.chdir(folder))
        (folder / "build").symlink_to(BUILD)
        premises.make_files(self.name, folder)

        agents = re.search(r"tshardctl dev --agents (\d+)", page.text)
        self.client = self.enterContext(
            start_cluster(int(agents[1]) if agents else 3, memory="1GiB")
        )
        path = f"{BUILD / 'bin'}:{os.environ['PATH']}"
        self.enterContext(
            mock.patch.dict(os.environ, TSHARD_DAEMON=self.client.endpoint, PATH=path)
        )
        if self.name in premises.TENSORS:
            self.client.run(premises.TENSORS[self.name])

        for block in page.blocks:
            if not block.mark:
                with self.subTest(block.where):
                    run = getattr(self, f"run_{block.language}_block", None)
                    self.assertTrue(run, "give the block a language or a mark: see pages.py")
                    run(block.text)

    def execute(self, *command, fails=False):
        """Gives what a terminal would show."""
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        self.assertNotRegex(done.stdout, "Sanitizer|runtime error")
        self.assertEqual(done.returncode != 0, fails, f"{command[-1]}\n{done.stdout}")
        return done.stdout

    def run_sh_block(self, text, fails=False):
        script = premises.SHELL_PRELUDE + text
        return self.execute("bash", "-euo", "pipefail", "-c", script, fails=fails)

    def run_console_block(self, text):
        before, *exchanges = re.split(r"^\$ ", text, flags=re.MULTILINE)
        self.assertEqual(before, "")
        for exchange in exchanges:
            command, shown = re.split(r"(?<!\\)\n", exchange, maxsplit=1)
            output = self.run_sh_block(command, fails=shown.startswith("error: "))
            if shown:
                pattern = ".*".join(map(re.escape, shown.split("...")))
                self.assertTrue(re.fullmatch(pattern, output, re.DOTALL), f"$ {command}\n{output}")

    def run_tshard_block(self, text):
        results = self.client.run(text)
        for shown in shown_in_comments(text, "return"):
            values = results if isinstance(results, tuple) else (results,)
            lists = re.findall(r"\[[^\]]*\]", shown)
            expected = [list(map(float, re.findall(NUMBER, items))) for items in lists]
            self.assertEqual([np.ravel(value).tolist() for value in values], expected)

    def run_python_block(self, text):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(text, {"__name__": "__main__"})
        self.assertEqual(output.getvalue().splitlines(), shown_in_comments(text, "print"))

    def run_c_block(self, text):
        Path("block.c").write_text(text)
        source = "block.c" if "main(" in text else ROOT / f"tests/docs/{self.name}.c.in"
        flags = ["-std=c99", "-Wall", "-Werror", "-I.", f"-I{ROOT}/client/include"]
        if sanitizers := os.environ.get("TSHARD_SANITIZE"):
            flags.append(f"-fsanitize={sanitizers}")
        library = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-ltshard"]
        self.execute(os.environ.get("CC", "cc"), *flags, "-xc", source, *library, "-o", "block")
        self.assertEqual(self.execute("./block").splitlines(), shown_in_comments(text, "printf"))


for page in PAGES:
    if any(not block.mark for block in page.blocks):
        name = f"test_{page.path.stem.replace('-', '_')}"
        setattr(Blocks, name, lambda self, page=page: self.run_page(page))
