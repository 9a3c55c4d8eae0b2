"""The GPT-2 example's forward pass on random weights, beside DTensor's tensor parallel."""

import functools
import json

import torch
import torch.nn.functional as F
from bench.cluster import fresh_client
from bench.measure import TYPES, Comparison, check_close, random_tensor, seconds_of
from bench.torch_ranks import Workload, mesh
from gpt2 import Gpt2
from safetensors.torch import load_file, save_file
from torch import nn
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

LAYERS, HEADS, WIDTH, VOCABULARY, POSITIONS, TOKENS = 12, 12, 768, 50257, 1024, 32
BLOCK_WEIGHTS = {
    "ln_1": (WIDTH,),
    "attn.c_attn": (WIDTH, 3 * WIDTH),
    "attn.c_proj": (WIDTH, WIDTH),
    "ln_2": (WIDTH,),
    "mlp.c_fc": (WIDTH, 4 * WIDTH),
    "mlp.c_proj": (4 * WIDTH, WIDTH),
}


@functools.cache
def make_model(folder):
    """Makes a model of random weights, in the layout of the published checkpoint."""
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    layers = {f"h.{i}.{name}": s for i in range(LAYERS) for name, s in BLOCK_WEIGHTS.items()}
    for name, shape in (layers | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    tensors = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        is_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = random_tensor(seed, "f32", *shape) / 32 + is_gain
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    sizes = {"n_layer": LAYERS, "n_head": HEADS, "n_embd": WIDTH, "layer_norm_epsilon": 1e-5}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"} | sizes))
    return folder


def make_tokens():
    return torch.randint(VOCABULARY, [1, TOKENS], generator=torch.Generator().manual_seed(1))


def make_layer(weight, bias=None):
    """A layer norm, or a product with a weight that is [in, out]."""
    with torch.device("meta"):
        layer = nn.LayerNorm(WIDTH) if weight.ndim == 1 else nn.Linear(*weight.shape)
    layer.weight = nn.Parameter(weight.t().contiguous())
    layer.bias = None if bias is None else nn.Parameter(bias)
    return layer


def split(module, style):
    return parallelize_module(module, mesh(), style, src_data_rank=None)


class Block:
    def __init__(self, tensors, prefix):
        def parameters(name):
            return tensors[f"{prefix}.{name}.weight"], tensors[f"{prefix}.{name}.bias"]

        # Each head's query, key and value lie side by side, so that they are one product.
        by_head = (
            value.unflatten(-1, (3, HEADS, -1)).transpose(-3, -2).flatten(-3)
            for value in parameters("attn.c_attn")
        )
        self.norms = [make_layer(*parameters(name)) for name in ("ln_1", "ln_2")]
        self.heads = split(make_layer(*by_head), ColwiseParallel())
        self.merge = split(make_layer(*parameters("attn.c_proj")), RowwiseParallel())
        self.widen = split(make_layer(*parameters("mlp.c_fc")), ColwiseParallel())
        self.narrow = split(make_layer(*parameters("mlp.c_proj")), RowwiseParallel())

    def __call__(self, h):
        heads = self.heads(self.norms[0](h)).unflatten(-1, (-1, 3, WIDTH // HEADS))
        attended = F.scaled_dot_product_attention(*heads.permute(3, 0, 2, 1, 4), is_causal=True)
        h = h + self.merge(attended.transpose(1, 2).flatten(2))
        return h + self.narrow(F.gelu(self.widen(self.norms[1](h)), approximate="tanh"))


class TensorParallel(Workload):
    """The token table is whole on each rank, which saves DTensor an all-reduce."""

    def __init__(self, _rank, folder, dtype):
        tensors = load_file(folder / "model.safetensors")
        tensors = {name: value.to(TYPES[dtype], copy=True) for name, value in tensors.items()}
        self.tokens, self.table = make_tokens(), tensors["wte.weight"]
        self.positions = tensors["wpe.weight"]
        self.blocks = [Block(tensors, f"h.{layer}") for layer in range(LAYERS)]
        self.norm = make_layer(tensors["ln_f.weight"], tensors["ln_f.bias"])
        self.head = split(make_layer(self.table.T), ColwiseParallel(output_layouts=Replicate()))

    def step(self):
        h = F.embedding(self.tokens, self.table) + self.positions[:TOKENS]
        for block in self.blocks:
            h = block(h)
        return self.head(self.norm(h))


def forward(bench, dtype, target):
    folder = make_model(bench.folder / "gpt2")
    peer = bench.torch.start(TensorParallel, folder, dtype)
    with fresh_client() as client:
        model = Gpt2(client, folder, dtype)
        program = client.prepare(model.program() + "return logits")
        run = functools.partial(program, inputs=model.inputs(make_tokens().numpy()))
        ours, theirs = bench.interleave(lambda: seconds_of(run), peer.time, rounds=15)
        check_close("tshard or DTensor", run(), peer.results()[0], 3)
    yield Comparison(f"GPT-2 forward, {dtype}", ours, "DTensor", theirs, target)
