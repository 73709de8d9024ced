"""A read of a large tensor is exact, and makes no temporary of its size."""

import pytest
import torch

from gradwhy.hooks import readings, values

READS = {
    "is_finite": readings.is_finite,
    "are_finite": lambda tensor: readings.are_finite([tensor]),
    "sample_of": readings.sample_of,
    "zeros_among": lambda tensor: readings.zeros_among({0: tensor}),
    "is_zero": values.is_zero,
    "norm_of": values.norm_of,
    "checksum": values.checksum,
}
LAYOUTS = {"plain": lambda tensor: tensor, "transposed": torch.t, "strided": lambda tensor: tensor[:, ::2]}


def large(layout, dtype=torch.float32):
    tensor = LAYOUTS[layout](torch.zeros(3000, 4000, dtype=dtype))
    tensor[1500, 7], tensor[2999, 1999] = float("inf"), float("nan")
    return tensor


class Largest(torch.utils._python_dispatch.TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operation.is_view:
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("read", READS)
def test_no_temporary_is_larger_than_a_piece(read, layout, monkeypatch):
    tensor = large(layout, torch.bfloat16)
    monkeypatch.setattr(values.unseen.__init__, "__defaults__", (torch.no_grad,))  # so that the mode sees the reads
    with Largest() as largest:
        READS[read](tensor)
    assert 0 < largest.elements <= values.PIECE


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sample_counts_all_bad_values_and_points_at_the_first_nan(layout):
    tensor = large(layout)
    assert readings.sample_of(tensor)[:3] == (2, tensor.numel(), (2999, 1999))


def test_a_sum_that_overflows_is_no_bad_value():
    tensor = torch.full((100,), 6e4, dtype=torch.float16)
    assert readings.is_finite(tensor) and readings.are_finite([tensor, tensor])
