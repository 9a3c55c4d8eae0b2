"""PyTorch modules whose weights, gradients and optimizer state live in a cluster.

head = tshard.torch.ParallelClassifier(client, 512, 1_000_000)
optimizer = tshard.torch.AdamW([*backbone.parameters(), *head.parameters()])
head(backbone(images), labels).backward()
optimizer.step()
"""

from tshard.torch._modules import ParallelClassifier, ParallelEmbedding, ParallelLinear
from tshard.torch._optimizers import SGD, AdamW

__all__ = ["SGD", "AdamW", "ParallelClassifier", "ParallelEmbedding", "ParallelLinear"]
