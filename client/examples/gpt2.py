"""GPT-2, split by heads and by vocabulary: continue a text, after training on it if asked.

    python gpt2.py --agents 4 "The capital of France is"

A model's name needs `pip install huggingface_hub`, and text `pip install tokenizers`.
"""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import common
import numpy as np
import tshard
from numpy.typing import NDArray

Tokens = NDArray[np.int64]  # [batch, length]

# What the program below takes for granted. A config.json may leave these out.
CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
# The checkpoint's matrices are [in, out]. A product split by its outputs feeds one split by its
# inputs, so attention and the MLP cost one all-reduce each.
BLOCK = """
x = layer_norm(h, [{width}], {p}.ln_1.weight, {p}.ln_1.bias, eps={eps})
x = x @ {p}.attn.c_attn.weight + {p}.attn.c_attn.bias
x = transpose(reshape(x, [batch, -1, {heads}, 3 * {size}]), 1, 2)
q, k, v = narrow(x, 3, 0, {size}), narrow(x, 3, {size}, {size}), narrow(x, 3, 2 * {size}, {size})
{attention}
x = flatten(transpose(x, 1, 2), 2)
h = h + (x @ {p}.attn.c_proj.weight + {p}.attn.c_proj.bias)
x = layer_norm(h, [{width}], {p}.ln_2.weight, {p}.ln_2.bias, eps={eps})
x = gelu(x @ {p}.mlp.c_fc.weight + {p}.mlp.c_fc.bias, approximate="tanh")
h = h + (x @ {p}.mlp.c_proj.weight + {p}.mlp.c_proj.bias)
"""
CAUSAL = "x = scaled_dot_product_attention(q, k, v, is_causal=true)"
PROMPT = "keep {p}.keys, {p}.values = k, v\n" + CAUSAL
NEXT_TOKEN = """keep {p}.keys, {p}.values = cat([{p}.keys, k], 2), cat([{p}.values, v], 2)
x = scaled_dot_product_attention(q, {p}.keys, {p}.values)"""


def head_placement(dim: int, heads: int, size: int, members: int) -> str:
    """Whole heads for each member, as evenly as they go."""
    return f"shard({dim}, sizes={[size * len(c) for c in np.array_split(range(heads), members)]})"


class Gpt2:
    """Has the agents read a checkpoint into `gpt2.*` of the default group. close() frees it."""

    def __init__(self, client: tshard.Client, folder: Path, dtype: str = "f32") -> None:
        config = json.loads((folder / "config.json").read_bytes())
        for key, value in CONFIG.items():
            if config.get(key, value) != value:
                raise ValueError(f"{folder} has the {key} {config[key]}, and GPT-2 has {value}")
        common.require_unused(client, "gpt2.*")
        self.client = client
        self.layers, self.heads, self.width = config["n_layer"], config["n_head"], config["n_embd"]
        self.size, self.eps = self.width // self.heads, float(config["layer_norm_epsilon"])
        self.steps = 0
        members = common.group_size(client)
        place = {
            "*": "replicate",
            "*wte.weight": "shard(0)",
            "*attn.c_attn.weight": "shard(0)",
            "*attn.c_proj.weight": head_placement(0, self.heads, self.size, members),
            "*mlp.c_fc.weight": "shard(1)",
            "*mlp.c_fc.bias": "shard(0)",
            "*mlp.c_proj.weight": "shard(0)",
        }
        only = ["*wte.weight", "*wpe.weight", "*ln_*", "*.c_*"]
        client.load(folder, prefix="gpt2.", only=only, place=place, dtype=dtype, group="default")
        self.weights = [tensor.name for tensor in client.tensors("gpt2.*")]
        self.root = "gpt2.transformer" if "gpt2.transformer.wte.weight" in self.weights else "gpt2"
        client.run("".join(self._by_head(layer, members) for layer in range(self.layers)))

    def _by_head(self, layer: int, members: int) -> str:
        """c_attn has all queries, then all keys, then all values. Puts each head's together."""
        p = f"{self.root}.h.{layer}.attn.c_attn"
        rows, columns = (head_placement(d, self.heads, 3 * self.size, members) for d in (0, 1))
        return f"""
            w = transpose(reshape({p}.weight, [{self.width}, 3, {self.heads}, -1]), 1, 2)
            b = transpose(reshape({p}.bias, [3, {self.heads}, -1]), 0, 1)
            store {p}.weight = reshard(flatten(w, 1), {columns})
            store {p}.bias = reshard(flatten(b), {rows})"""

    def close(self) -> None:
        self.client.delete("gpt2.*", glob=True)

    def program(self, attention: str = CAUSAL, last: bool = False) -> str:
        """From inputs() to `logits`, split by vocabulary; with `last`, of one position."""
        root = self.root
        sizes = {"width": self.width, "heads": self.heads, "size": self.size, "eps": self.eps}
        text = f"h = embedding(tokens, {root}.wte.weight) + embedding(positions, {root}.wpe.weight)"
        for layer in range(self.layers):
            p = f"{root}.h.{layer}"
            text += BLOCK.format(p=p, attention=attention.format(p=p), **sizes)
        return f"""{text}
            {"h = narrow(h, 1, -1, 1)" if last else ""}
            h = layer_norm(h, [{self.width}], {root}.ln_f.weight, {root}.ln_f.bias, eps={self.eps})
            logits = linear(h, {root}.wte.weight)
        """

    @staticmethod
    def inputs(tokens: Tokens, start: int = 0) -> dict[str, Any]:
        batch, length = tokens.shape
        return {"tokens": tokens, "batch": batch, "positions": np.arange(start, start + length)}

    def logits(self, tokens: Tokens) -> Any:
        return self.client.run(self.program() + "return logits", inputs=self.inputs(tokens))

    def generate(self, tokens: Tokens, count: int) -> Tokens:
        """The next `count` greedy tokens. Keys and values stay with the heads that made them."""
        first, later = (
            self.program(attention, last=True) + "return argmax(logits, -1)"
            for attention in (PROMPT, NEXT_TOKEN)
        )
        new = [self.client.run(first, inputs=self.inputs(tokens))]
        for position in range(tokens.shape[1], tokens.shape[1] + count - 1):
            new.append(self.client.run(later, inputs=self.inputs(new[-1], position)))
        return np.concatenate(new, 1)[:, :count]

    def train(self, tokens: Tokens, lr: float) -> float:
        """One AdamW step on every weight, without dropout. Gives the loss before it."""
        if self.steps == 0:
            zeros = (f"keep {w}.m, {w}.v = zeros_like({w}), zeros_like({w})" for w in self.weights)
            self.client.run("\n".join(zeros))
        gradients = ", ".join(f"{w}.grad" for w in self.weights)
        text = f"""{self.program()}
            loss = cross_entropy(flatten(logits, 0, 1), flatten(targets))
            {gradients} = grad(loss, {", ".join(self.weights)})"""
        for w in self.weights:
            text += f"""
                w, m, v = adamw({w}, {w}.grad, {w}.m, {w}.v, step=step, lr=lr)
                store {w} = w; keep {w}.m, {w}.v = m, v"""
        settings = {"step": self.steps + 1, "lr": lr}
        inputs = self.inputs(tokens[:, :-1]) | settings | {"targets": tokens[:, 1:]}
        loss = self.client.run(text + "\nreturn loss", inputs=inputs)
        self.steps += 1
        return float(loss)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--ids", type=int, nargs="+", help="token ids, in place of any text")
    parser.add_argument("--tokens", type=common.count, default=20, help="how many to add")
    parser.add_argument("--train", type=int, default=0, metavar="STEPS", help="on the prompt")
    parser.add_argument("--lr", type=float, default=1e-4)
    options = parser.parse_args()
    with common.cluster(options) as client:
        folder, tokenizer = common.model_folder(options.model), None
        if not options.ids:
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
        ids = tokenizer.encode(options.prompt).ids if tokenizer else options.ids
        if len(ids) < (2 if options.train else 1):
            parser.error("the prompt is too short")
        with closing(Gpt2(client, folder)) as model:
            for step in range(1, options.train + 1):
                print(f"step {step}: loss {model.train(np.array([ids]), options.lr):.4f}")
            ids += model.generate(np.array([ids]), options.tokens)[0].tolist()
        print(tokenizer.decode(ids) if tokenizer else ids)


if __name__ == "__main__":
    main()
