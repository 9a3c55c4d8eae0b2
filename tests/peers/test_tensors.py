"""PyTorch's tensors, in and out of the Python package."""

import torch
import tshard
from python.support import ClusterTest
from tshard._values import DTYPES, borrow


class Tensors(ClusterTest):
    def test_every_type_comes_back_unchanged(self):
        for name in DTYPES:
            with self.subTest(name):
                tensor = torch.tensor([[1, 2, 4], [8, 16, 32]]).to(getattr(torch, name))
                self.client.put("t", tensor, "shard(1)")
                back = self.client.get("t", framework="torch")
                self.assertEqual((back.dtype, back.tolist()), (tensor.dtype, tensor.tolist()))
                self.assertEqual(self.client.get("t").tolist(), tensor.tolist())

    def test_views_give_their_values(self):
        base = torch.arange(24.0, dtype=torch.bfloat16, requires_grad=True).reshape(4, 6)
        lazy = torch.tensor([1 + 2j]).conj()
        echo = self.client.prepare("return x", framework="torch")
        for view in base.T, base[1:], base[2, 3], base[:0], base[0].expand(3, 6), lazy, lazy.imag:
            self.assertTrue(torch.equal(echo(x=view), view))

    def test_a_dense_tensor_is_not_copied(self):
        tensor = torch.ones(8, 8, dtype=torch.bfloat16)[2:]
        self.assertEqual(borrow(tensor)[1][-1], tensor.data_ptr())

    def test_a_tensor_without_dense_memory_here_is_refused(self):
        for tensor in torch.ones(2, device="meta"), torch.ones(2).to_sparse():
            self.assertRaisesRegex(tshard.InvalidError, "call", self.client.put, "t", tensor)
