"""ResNet-18 with its convolutions split by channel and its head by class: classify pictures.

    python resnet.py --agents 4 cat.jpg

A model's name needs `pip install huggingface_hub`, and pictures `pip install pillow`.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

import common
import numpy as np
import tshard

# A block's first convolution is split by output channel and its second by input channel, so the
# pair exchanges one sum. Each batch norm's statistics lie with its channels.
PLACE = {
    "*": "replicate",
    "*conv1.weight": "shard(0)",
    "*bn1.*": "shard(0)",
    "*.conv2.weight": "shard(1)",
    "*.downsample.0.weight": "shard(1)",
    "*fc.*": "shard(0)",
}


def convolve(x: str, convolution: str, norm: str, stride: int, padding: int) -> str:
    y = f"conv2d({x}, {convolution}.weight, stride={stride}, padding={padding})"
    return f"batch_norm({y}, {norm}.running_mean, {norm}.running_var, {norm}.weight, {norm}.bias)"


def block(p: str, shrinks: bool) -> str:
    shortcut = convolve("h", f"{p}.downsample.0", f"{p}.downsample.1", 2, 0) if shrinks else "h"
    return f"""
        x = relu({convolve("h", f"{p}.conv1", f"{p}.bn1", 2 if shrinks else 1, 1)})
        h = relu({convolve("x", f"{p}.conv2", f"{p}.bn2", 1, 1)} + {shortcut})"""


class ResNet:
    """Has the agents read a checkpoint into `resnet.*` of the default group. close() frees it."""

    def __init__(self, client: tshard.Client, folder: Path) -> None:
        common.require_unused(client, "resnet.*")
        self.client = client
        only = ["*.weight", "*.bias", "*.running_*"]
        client.load(folder, prefix="resnet.", only=only, place=PLACE, group="default")
        names = [tensor.name for tensor in client.tensors("resnet.layer*")]
        blocks = [n.removesuffix(".conv2.weight") for n in names if n.endswith(".conv2.weight")]
        self.program = f"""
            h = relu({convolve("images", "resnet.conv1", "resnet.bn1", 2, 3)})
            h = all_gather(max_pool2d(h, 3, stride=2, padding=1))
            {"".join(block(p, f"{p}.downsample.0.weight" in names) for p in blocks)}
            h = flatten(adaptive_avg_pool2d(h, 1), 1)
            logits = linear(h, resnet.fc.weight, resnet.fc.bias)
        """

    def close(self) -> None:
        self.client.delete("resnet.*", glob=True)

    def logits(self, images: Any) -> Any:
        return self.client.run(self.program + "return logits", images=images)

    def best(self, images: Any, k: int) -> Any:
        """Probabilities and classes. Only each member's k best leave it."""
        return self.client.run(
            self.program + "return topk(softmax(logits, 1), k)", images=images, k=k
        )


def read_picture(path: Path) -> Any:
    """[3, 224, 224], cropped and scaled as ImageNet's. A .npy file is taken to be so already."""
    if path.suffix.lower() == ".npy":
        return np.load(path)
    from PIL import Image, ImageOps

    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (224, 224), bleed=0.025)) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("pictures", type=Path, nargs="+", help="picture files, or .npy arrays")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name or a folder")
    parser.add_argument("--top", type=common.count, default=5, help="how many classes to show")
    options = parser.parse_args()
    with common.cluster(options) as client:
        images = np.stack([read_picture(path) for path in options.pictures]).astype(np.float32)
        with closing(ResNet(client, common.model_folder(options.model))) as model:
            chances, classes = model.best(images, options.top)
    for path, *row in zip(options.pictures, classes, chances, strict=True):
        print(f"{path}:", ", ".join(f"class {c} {p:.1%}" for c, p in zip(*row, strict=True)))


if __name__ == "__main__":
    main()
