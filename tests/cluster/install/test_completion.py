"""deploy/completion.bash, called as bash calls it."""

import re
from pathlib import Path

import numpy as np
from support import BUILD, CommandTest

SCRIPT = Path(__file__).parents[3] / "deploy" / "completion.bash"
# A slow machine must not make it give up on the cluster.
DRIVER = """
source "$0"
timeout() { "${@:2}"; }
COMP_LINE=$1 COMP_POINT=${#1}
_tshard
printf '%s\n' "${COMPREPLY[@]}"
"""


class CompletionTest(CommandTest):
    def offers(self, line):
        env = self.env | {"PATH": f"{BUILD / 'bin'}:{self.env['PATH']}"}
        output, errors = self.ctl("-c", DRIVER, SCRIPT, line, program="bash", env=env)
        self.assertEqual(errors, "")
        return sorted(output.split())

    def test_commands(self):
        self.assertEqual(self.offers("tshardctl su"), ["submit"])
        self.assertEqual(self.offers("tshardctl --keys tensor --json tensor sh"), ["show"])
        self.assertEqual(self.offers("tshardctl dev -- su"), [])
        self.assertEqual(self.offers("tshardctl submit --out "), [])
        self.assertEqual(self.offers("tshardctl explain --pass s"), ["steps", "syntax"])

    def test_options_are_those_of_the_usage_message(self):
        for command in "tshardd", "tshard-agent", "tshardctl bench", "tshardctl group create":
            program, *words = command.split()
            usage = self.ctl(*words, "--usage", program=BUILD / "bin" / program)[0]
            options = set(re.findall(r"--[\w-]+", usage))
            self.assertEqual(self.offers(f"{command} --"), sorted(options))

    def test_an_absent_daemon_offers_no_names(self):
        self.assertEqual(self.offers("tshardctl get "), [])

    def test_names_come_from_the_cluster_unless_the_shell_would_interpret_them(self):
        self.start_cluster(1)
        self.ctl("group", "create", "pair", "--size", 1)
        for name in "mlp.bias", "mlp.weight", "two words", "$HOME", 'a "name": "b':
            self.put(name, np.ones(1))
        self.assertEqual(self.offers("tshardctl get "), ["mlp.bias", "mlp.weight"])
        self.assertEqual(self.offers("tshardctl save "), [])
        self.assertEqual(self.offers("tshardctl save out mlp.b"), ["mlp.bias"])
        for line in "group show p", "submit -g p", "load --group=p":
            self.assertEqual(self.offers(f"tshardctl {line}"), ["pair"])
        node = self.json("status")["ranks"][0]["node"]
        self.assertEqual(self.offers("tshardctl node drain "), [node])

        endpoint, self.env["TSHARD_DAEMON"] = self.env["TSHARD_DAEMON"], f"ipc://{self.folder}/no"
        line = f"tshardctl --daemon {endpoint} tensor show mlp.w"
        self.assertEqual(self.offers(line), ["mlp.weight"])
