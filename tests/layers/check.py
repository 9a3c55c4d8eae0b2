#!/usr/bin/env python3
"""Checks the product against layers.txt: the order of its layers, circles of calls between its
files, and the size of its folders.

Includes are read from the sources. Calls are read from the symbols of the built object files, so
naming a function or a table of another file counts as calling it.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from os.path import commonprefix, dirname, normpath
from pathlib import Path

PRODUCT = ("proto", "daemon", "agent", "client")
COMPILED = (".c", ".cu")
SOURCES = (*COMPILED, ".h", ".cuh", ".proto", ".py")
MOST_FILES = 20


def within(path, place):
    return place == "." or path == place or path.startswith(place + "/")


@dataclass
class Area:
    path: str
    uses: list[str]
    levels: dict[str, int]  # The level of each folder or file that the row names, by its path.

    def level(self, file):
        return self.levels.get(file, self.levels.get(dirname(file)))


class Table:
    def __init__(self, text):
        self.areas = []
        self.recursion = set()
        for row in re.split(r"\n(?=\S)", re.sub(r"#.*", "", text).strip()):
            (name,), *columns = (column.split() for column in row.split("|"))
            if name == "recursion":
                self.recursion.update(*columns)
                continue
            uses, layers = columns
            levels = {
                normpath(f"{name}/{part}"): level
                for level, layer in enumerate(layers)
                for part in layer.split("+")
            }
            self.areas.append(Area(name, uses, levels))

    def area(self, path):
        """The innermost area that holds a path, or None."""
        holders = [area for area in self.areas if within(path, area.path)]
        return max(holders, key=lambda area: len(area.path), default=None)

    def objection(self, user, used):
        """Why the file `user` may not use the file `used`, or None if it may."""
        area = self.area(user)
        if area is None:
            return None  # check_folders() reports it.
        if self.area(used) is not area:
            allowed = any(within(used, place) for place in area.uses)
            return None if allowed else f"which {area.path} may not use"
        levels = area.level(user), area.level(used)
        return "which is in a later layer" if None not in levels and levels[0] < levels[1] else None


class Product:
    def __init__(self, root, build):
        self.root = root
        self.table = Table((root / "tests/layers/layers.txt").read_text())
        self.files = sorted(
            str(path.relative_to(root))
            for top in PRODUCT
            for path in (root / top).rglob("*")
            if path.suffix in SOURCES
        )
        self.unbuilt = set()
        self.calls = self.read_calls(self.find_objects(build))

    def find_objects(self, build):
        """The source of each object file. Copies that tests compile for themselves are left out."""
        sources = {}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            words = shlex.split(entry["command"])
            output = Path(entry["directory"], words[words.index("-o") + 1]).resolve()
            source = Path(entry["directory"], entry["file"]).resolve()
            name = str(source).removeprefix(f"{self.root}/")
            if name not in self.files or output.is_relative_to(build / "tests"):
                continue
            if output.exists():
                sources[str(output)] = name
            else:
                self.unbuilt.add(name)
        return sources

    def read_calls(self, sources):
        """The symbols that each file takes from each other one, as calls[caller][callee]."""
        command = ["nm", "--extern-only", "--portability", "--print-file-name", *sources]
        listing = subprocess.check_output(command, text=True) if sources else ""
        definers, wanted = defaultdict(set), set()
        for output, symbol, kind in re.findall(r"^(.*): (\S+) (\w)", listing, re.MULTILINE):
            if kind == "U":
                wanted.add((sources[output], symbol))
            elif not symbol.startswith("argp_"):  # Each program may define these of libc's anew.
                definers[symbol].add(sources[output])
        calls = defaultdict(lambda: defaultdict(list))
        for caller, symbol in sorted(wanted):
            for callee in self.resolve(caller, sorted(definers[symbol] - {caller})):
                calls[caller][callee].append(symbol)
        return calls

    def resolve(self, caller, definers):
        """Programs may each have a symbol of one name. A caller means the nearest of them."""

        def nearness(file):
            shared = commonprefix([caller.split("/"), file.split("/")])
            return len(shared), self.table.objection(caller, file) is None

        best = max(map(nearness, definers), default=None)
        return [file for file in definers if nearness(file) == best]

    def includes(self, file):
        """The files of the repository that a file includes. Generated headers stand for schemas."""
        text = (self.root / file).read_text()
        for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', text, re.MULTILINE):
            name = name.replace(".pb-c.h", ".proto")
            for folder in (dirname(file), ".", "client/include", "proto/wire"):
                if (self.root / folder / name).is_file():
                    yield normpath(f"{folder}/{name}")
                    break

    def declared_for(self, file):
        """The names in those headers of other areas that the row of a file lets it use."""
        headers = [place for place in self.table.area(file).uses if place.endswith(".h")]
        text = "".join((self.root / header).read_text() for header in headers)
        return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)))

    def reach(self, start):
        """Each file that `start` calls at any depth, with its caller on the shortest way there."""
        callers, queue = {}, deque([start])
        while queue:
            file = queue.popleft()
            for callee in self.calls[file]:
                if callee not in callers:
                    callers[callee] = file
                    queue.append(callee)
        return callers


# Each check yields its problems, as the path that a problem is in and a sentence.


def check_folders(product):
    for file in product.files:
        area = product.table.area(file)
        if area is None or area.level(file) is None:
            yield dirname(file), f"{dirname(file)} is missing from the table"
    for area in product.table.areas:
        for place in [*area.levels, *area.uses]:
            if not (product.root / place).exists():
                yield area.path, f"the table names {place}, which does not exist"
    sizes = Counter(dirname(file) for file in product.files if file.endswith(COMPILED))
    for folder, size in sizes.items():
        if size > MOST_FILES:
            yield folder, f"{folder} has {size} source files, and may have {MOST_FILES}"


def check_order(product):
    for file in product.files:
        if file in product.unbuilt:
            yield file, f"{file} is not built, so its calls are unknown"
        for header in product.includes(file):
            if why := product.table.objection(file, header):
                yield file, f"{file} includes {header}, {why}"
        for callee, symbols in product.calls[file].items():
            why = product.table.objection(file, callee)
            if why and (barred := sorted(set(symbols) - product.declared_for(file))):
                yield file, f"{file} calls {', '.join(barred)} in {callee}, {why}"


def check_circles(product):
    """Gives the shortest circle through each file that is on one."""
    recursion = product.table.recursion
    for file in product.files:
        callers = product.reach(file)
        if file not in callers or file in recursion:
            continue
        circle = [file]
        while callers[circle[0]] != file:
            circle.insert(0, callers[circle[0]])
        first = circle.index(min(circle))
        circle = circle[first:] + circle[:first]
        lines = [
            f"\n    {caller} calls {', '.join(product.calls[caller][callee])} in {callee}"
            for caller, callee in zip(circle, circle[1:] + circle[:1], strict=True)
        ]
        yield file, "a circle of calls:" + "".join(lines)
    for file in sorted(recursion):
        if file not in product.reach(file):
            yield file, f"the table allows {file} a recursion that it does not have"


def find_problems(root, build, folder="."):
    product = Product(root.resolve(), build.resolve())
    checks = (check_folders, check_order, check_circles)
    found = [problem for check in checks for problem in check(product)]
    return list(dict.fromkeys(text for path, text in found if within(path, folder)))


def main():
    root = Path(__file__).resolve().parents[2]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default=".", help="report only on this folder")
    parser.add_argument("--build", type=Path, default=root / "build", help="the build's folder")
    arguments = parser.parse_args()
    folder = normpath(arguments.folder)
    if not (root / folder).is_dir() or folder.split("/")[0] not in (".", *PRODUCT):
        parser.error(f"{folder} is no folder of the product; name it from the repository's root")
    problems = find_problems(root, arguments.build, folder)
    print("\n".join(problems) or "The layers are in order.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
