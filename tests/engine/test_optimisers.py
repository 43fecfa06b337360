import pytest
import torch

from scanfit.engine.optimisers import Muon, orthogonal


@pytest.mark.parametrize("rank", [1, 5, 24])
@pytest.mark.parametrize("shape", [(24, 300), (40, 24)])
def test_newton_schulz_steps_are_a_polynomial_of_the_singular_values(shape, rank):
    torch.manual_seed(0)
    matrix = torch.randn(shape[0], rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, shape[1])
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (left * values @ right).float()
    torch.testing.assert_close(orthogonal(matrix), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_steps_as_pytorchs_does_on_the_flattened_kernel(layout):
    torch.manual_seed(0)
    kernel = torch.randn(8, 12, 3, 3).contiguous(memory_format=layout)
    flat, first = kernel.flatten(1).clone(), kernel.clone()
    ours = Muon([kernel], weight_decay=0.05)
    ours.param_groups[0]["lr"] = 0.1
    theirs = torch.optim.Muon([flat], 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        flat.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - flat).norm() < 0.03 * (kernel - first).norm()  # theirs is in bf16
