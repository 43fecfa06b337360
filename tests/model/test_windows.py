import pytest
import torch
from monai.inferers import sliding_window_inference
from torch import nn

from scanfit.model.windows import in_windows


@pytest.mark.parametrize(
    ("shape", "window"),
    [((37, 20), (16, 8)), ((28, 16), (16, 16)), ((21, 5, 30), (8, 8, 13)), ((9, 9, 9), (8, 8, 8))],
)
@pytest.mark.parametrize("pixels", [1, 2000])
def test_windows_blend_as_monai_does(shape, window, pixels):
    torch.manual_seed(0)
    network = getattr(nn, f"Conv{len(shape)}d")(2, 3, 5, padding=2).requires_grad_(False)
    images, fitting = torch.rand(2, 2, *shape), list(map(min, shape, window))
    expected = sliding_window_inference(images, fitting, 1, network, 0.25, "gaussian")
    torch.testing.assert_close(in_windows(network, images, window, pixels), expected)
