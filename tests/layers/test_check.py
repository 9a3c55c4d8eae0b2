"""Plants each kind of violation in a small product, and expects the check to name it."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from layers.check import find_problems

TABLE = """
proto          |                               | base wire
daemon         | proto                         | first.h low+beside
                                                 high .
client/include |                               | .
client/library | proto client/include/tshard.h | .
client/ctl     | proto client/include/tshard.h | .
"""


def function(name, *callees):
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    return f"{declarations}void {name}(void) {{ {''.join(f'{c}();' for c in callees)} }}\n"


SOUND = {
    "tests/layers/layers.txt": TABLE,
    "proto/base/base.c": function("base"),
    "proto/wire/wire.c": function("wire", "base"),
    "proto/wire/plan.proto": "",
    "daemon/first.h": '#include "plan.pb-c.h"\n',
    "daemon/low/low.c": function("low", "wire", "beside"),
    "daemon/beside/beside.c": function("beside"),
    "daemon/high/high.h": '#include "daemon/first.h"\n',
    "daemon/high/high.c": function("high", "low") + function("twin"),
    "daemon/main.c": function("serve", "high", "twin"),
    "client/include/tshard.h": "/* Not inner(). */ void tshard_open(void);\n",
    "client/library/inner.h": "",
    "client/library/open.c": function("tshard_open", "wire") + function("inner"),
    "client/ctl/twin.c": function("twin"),
    "client/ctl/main.c": function("command", "tshard_open", "twin"),
}
CIRCLE = {
    "daemon/low/a.c": function("a", "b"),
    "daemon/low/b.c": function("b", "c"),
    "daemon/low/c.c": function("c", "a"),
}


def problems(planted, folder=".", unbuilt=()):
    with tempfile.TemporaryDirectory() as scratch:
        root, commands = Path(scratch), []
        build = root / "build"
        build.mkdir()
        for number, (name, text) in enumerate((SOUND | planted).items()):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            if name.endswith(".c"):
                words = [os.environ.get("CC", "cc"), "-o", f"{number}.o", "-c", str(root / name)]
                commands.append(
                    {"directory": str(build), "command": " ".join(words), "file": words[-1]}
                )
                if name not in unbuilt:
                    subprocess.run(words, cwd=build, check=True)
        (build / "compile_commands.json").write_text(json.dumps(commands))
        return find_problems(root, build, folder)


class Check(unittest.TestCase):
    def expect(self, planted, *expected, **options):
        self.assertEqual(problems(planted, **options), list(expected))

    def test_a_sound_product_passes(self):
        self.expect({})

    def test_includes_of_later_layers(self):
        self.expect(
            {
                "daemon/first.h": '#include "high/high.h"\n',
                "proto/base/up.h": '#include "plan.pb-c.h"\n',
            },
            "daemon/first.h includes daemon/high/high.h, which is in a later layer",
            "proto/base/up.h includes proto/wire/plan.proto, which is in a later layer",
        )

    def test_a_call_to_a_later_layer_with_no_include(self):
        self.expect(
            {"daemon/low/up.c": function("up", "high")},
            "daemon/low/up.c calls high in daemon/high/high.c, which is in a later layer",
        )

    def test_areas_that_may_not_use_each_other(self):
        self.expect(
            {"daemon/out.h": "#include <tshard.h>\n", "proto/wire/out.c": function("out", "low")},
            "daemon/out.h includes client/include/tshard.h, which daemon may not use",
            "proto/wire/out.c calls low in daemon/low/low.c, which proto may not use",
        )

    def test_a_way_around_the_public_header(self):
        self.expect(
            {"client/ctl/in.c": '#include "../library/inner.h"\n' + function("in", "inner")},
            "client/ctl/in.c includes client/library/inner.h, which client/ctl may not use",
            "client/ctl/in.c calls inner in client/library/open.c, which client/ctl may not use",
        )

    def test_a_circle_is_printed_once_with_its_symbols(self):
        self.expect(
            CIRCLE,
            "a circle of calls:\n"
            "    daemon/low/a.c calls b in daemon/low/b.c\n"
            "    daemon/low/b.c calls c in daemon/low/c.c\n"
            "    daemon/low/c.c calls a in daemon/low/a.c",
        )

    def test_a_circle_through_a_table_of_functions(self):
        table = "void a(void);\nvoid (*const handlers[])(void) = {a};\n"
        user = "extern void (*const handlers[])(void);\nvoid a(void) { handlers[0](); }\n"
        (found,) = problems({"daemon/low/a.c": user, "daemon/low/table.c": table})
        self.assertIn("daemon/low/a.c calls handlers in daemon/low/table.c", found)

    def test_recursion_is_allowed_to_the_named_files_only(self):
        table = {"tests/layers/layers.txt": f"{TABLE}recursion | {' '.join(CIRCLE)}\n"}
        self.expect(CIRCLE | table)
        fourth = {"daemon/low/c.c": function("c", "a", "d"), "daemon/low/d.c": function("d", "a")}
        (found,) = problems(CIRCLE | table | fourth)
        self.assertIn("daemon/low/d.c calls a in daemon/low/a.c", found)
        self.expect(
            CIRCLE | table | {"daemon/low/b.c": function("b", "a")},
            "the table allows daemon/low/c.c a recursion that it does not have",
        )

    def test_a_folder_may_have_twenty_source_files(self):
        full = {f"daemon/low/{number}.cu": "" for number in range(19)} | {"daemon/low/low.h": ""}
        self.expect(full)
        self.expect(
            full | {"daemon/low/more.c": ""}, "daemon/low has 21 source files, and may have 20"
        )

    def test_the_table_and_the_folders_must_agree(self):
        self.expect(
            {
                "agent/main.c": "",
                "daemon/low/deep/new.h": "",
                "tests/layers/layers.txt": TABLE.replace("base wire", "base gone wire"),
            },
            "agent is missing from the table",
            "daemon/low/deep is missing from the table",
            "the table names proto/gone, which does not exist",
        )

    def test_a_file_that_is_not_built_does_not_pass_unseen(self):
        self.expect(
            {}, "daemon/main.c is not built, so its calls are unknown", unbuilt=["daemon/main.c"]
        )

    def test_one_folder_is_reported_alone(self):
        self.expect(CIRCLE, folder="daemon/high")
        self.assertEqual(len(problems(CIRCLE, folder="daemon/low")), 1)
