from dataclasses import replace

import pytest
import torch

from scanfit.model.member import Member
from scanfit.model.slabs import in_slices
from scanfit.nets.build import build, ready_for
from scanfit.nets.spec import NetSpec

ATTO = NetSpec("convnext_atto", "segment", 1, 3, (32, 32), depth=2)


@pytest.mark.parametrize(
    ("name", "channels", "detail"),
    [("convnext_atto", 2, 0), ("resnet18", 1, 1), ("efficientnet_b0", 3, 2), ("test_vit", 1, 2)],
)
def test_any_encoder_gives_a_mask_of_any_shape_and_uses_all_its_weights(name, channels, detail):
    spec = NetSpec(name, "segment", channels, 3, (64, 64), detail=detail)
    network, images = build(spec).eval(), torch.rand(2, channels, 45, 70)
    (outputs := network(images)).square().sum().backward()
    assert outputs.shape == (2, 3, 45, 70)
    assert not [key for key, weight in network.named_parameters() if weight.grad is None]
    rebuilt = ready_for(spec, network.state_dict(), None).eval()
    rebuilt.load_state_dict(network.state_dict())
    torch.testing.assert_close(rebuilt(images), outputs)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_slice_is_seen_as_a_picture_with_its_neighbours_as_colours(axis):
    shape = tuple(3 if at == axis else 32 for at in range(3))
    spec = replace(ATTO, shape=shape, slice_axis=axis, context=1)
    member, flat = Member(spec, build(spec)).eval(), build(spec.on_slices()).eval()
    flat.load_state_dict(member.network.state_dict())
    slices = torch.rand(1, 5, 24, 40)
    volume = slices.movedim(1, 1 + axis)[None]
    with torch.no_grad():
        found = member(volume)
        torch.testing.assert_close(found, member(volume, windows=False))
        torch.testing.assert_close(found.select(2 + axis, 2), flat(slices[:, 1:4]).softmax(1))


def test_the_coarse_pass_spares_most_of_a_volume_and_loses_nothing():
    volume, seen = torch.zeros(1, 1, 300, 300, 60), []
    volume[..., 40:90, 100:130, 21:38] = volume[..., 30:100, 90:150, 26:31] = 1
    volume[..., 200:220, 10:20, 50:] = 1

    def network(slab):
        seen.append(slab[..., 1:-1].numel())
        return torch.cat([1 - slab, slab], dim=1)[..., 1:-1] * 50

    spec = replace(ATTO, outputs=2, shape=(96, 96, 3), slice_axis=2, context=1, scout=6)
    torch.testing.assert_close(in_slices(network, volume, spec, 10**5)[:, 1:], volume)
    assert sum(seen) < 0.3 * volume.numel()
