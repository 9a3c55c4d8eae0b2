"""What needs no cluster: help, mistakes and exit codes."""

import re

from support import CommandTest

COMMANDS = {
    **dict.fromkeys(["dev", "status", "submit", "explain", "put", "get", "load", "save"], []),
    "tensor": ["list", "show", "delete"],
    "group": ["create", "list", "show", "delete"],
    "job": ["list", "show", "wait", "cancel", "trace"],
    "node": ["list", "drain", "undrain", "remove"],
    "bench": [],
    "doctor": [],
    "keygen": [],
}

MISTAKES = {
    "": "name a command",
    "stats": '"stats" is not a command.*status',
    "tensor": "list, show, delete",
    "status --loud": "unrecognized option",
    "status now": 'unexpected argument "now"',
    "status --timeout soon": "not a duration",
    "status --wait-ranks -1": "not a whole number",
    "put w": "NAME FILE.npy",
    "get w -o a.npy -o b.npy": "given twice",
    "get w -o - --json": "standard output",
    "submit": "give the program once",
    "submit -e x --pass graph": "unrecognized option",
    "explain -e x --pass=": "name of a pass",
    "submit a.ts b.ts": 'unexpected argument "b.ts"',
    "save": "argument is missing",
    "group create --size 2": "argument is missing",
    "bench matmul reduce": 'unexpected argument "reduce"',
    "submit a.ts -e x": "give the program once",
    "submit -e x --in x.npy": "NAME=FILE.npy",
    "submit -e x --set n=1,5": "not a number",
    "submit -e x --set n=9223372036854775808": "does not fit",
    "submit -e x --set n=1 --bind n=w": "bound twice",
    "submit -e x --out a.npy --out ./a.npy": "twice",
    "submit -e x --out a.npy --detach": "job wait",
    "submit -e x --timeout 0": "more than 0",
    "group create g": "--ranks or --size",
    "group create g --ranks 0,,1": "not a list",
    "group create g --ranks 0-99999999999": "at most",
    "group create g --size 4 --mesh 2by2": "not a shape",
    "job wait first": "not a job's id",
    "bench allreduce": "all_reduce",
    "bench reduce -b 1M -e 1K": "at least -b",
    "bench reduce -d u8": "none of",
    "dev --agents 0": "from 1 to",
    "dev --device gpu": "auto, cpu and cuda",
}


class Usage(CommandTest):
    def test_every_command_has_help_with_an_example(self):
        listed = re.findall(r"^  (\w+) +[A-Z]", self.ctl("--help")[0], re.MULTILINE)
        self.assertEqual(listed, list(COMMANDS))
        for name, members in COMMANDS.items():
            for words in [[name]] + [[name, member] for member in members]:
                with self.subTest(words):
                    text, errors = self.ctl(*words, "--help")
                    title = " ".join(["tshardctl", *words])
                    self.assertRegex(text, rf"(?s)^Usage: {title} .*--json.*Examples?:\n  {title}")
                    self.assertEqual(errors, "")

    def test_version(self):
        self.assertRegex(self.ctl("--version")[0], r"^tshardctl \d+\.\d+\.\d+\n$")

    def test_mistakes_are_named_before_the_daemon_is_asked(self):
        for line, saying in MISTAKES.items():
            with self.subTest(line):
                self.refused(*line.split(), saying=saying, status=2)

    def test_an_absent_daemon_is_status_3(self):
        lines = ["status --json", "submit -e x", "get w", "tensor list", "job wait 1", "doctor"]
        for line in [*lines, "status --wait-ranks 1 --timeout 50ms"]:
            with self.subTest(line):
                self.refused(*line.split(), saying="absent", status=3)

    def test_the_daemon_may_be_named_before_or_after_the_command(self):
        flag = f"--daemon=ipc://{self.folder}/other"
        for words in [flag, "job", "list"], ["job", flag, "list"], ["job", "list", flag]:
            self.refused("--insecure", *words, saying="/other", status=3)

    def test_a_file_that_is_no_program_is_refused_by_cause(self):
        for content, saying in {
            "return 1".encode("utf-16"): "UTF-16",
            "return 1".encode("utf-16-be"): "UTF-16",
            b"return 1\0; store w = 2": "byte 9 is a NUL",
            b" " * (2**20 + 1): "longer than",
        }.items():
            (self.folder / "job.ts").write_bytes(content)
            self.refused("submit", "job.ts", saying=saying)
        self.refused("submit", ".", saying="Is a directory")
        self.refused("submit", "return ones([2])", saying="put -e before it")

    def test_a_failed_write_to_stdout_is_an_error(self):
        with open("/dev/full", "w") as full:
            self.refused("--help", stdout=full, saying="standard output")
