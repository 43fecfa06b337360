"""MedMNIST's ResNet-18 recipe in stock PyTorch. Prints the test AUC as JSON.

With `--epochs 100` it is the official one: from scratch, Adam 0.001, times 0.1 at 50% and 75%,
batch 128, the epoch with the best validation AUC kept. With `--seconds` it is the variant fitted to
that time: ImageNet's weights, images enlarged to 64, flips and shifts, AdamW in one cycle, batch
32, and the validation images trained on too.
"""

import common
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


def loader(arrays, splits, batch, shuffle=False):
    images, labels = (
        torch.from_numpy(np.concatenate([arrays[f"{split}_{kind}"] for split in splits]))
        for kind in ("images", "labels")
    )
    images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2).contiguous()
    return DataLoader(TensorDataset(images / 127.5 - 1, labels[:, 0].long()), batch, shuffle)


class Enlarged(nn.Module):
    def forward(self, images):
        images = F.interpolate(images, 64, mode="bicubic")
        if self.training:
            top, left, flip = np.random.default_rng(torch.randint(2**31, ()).item()).choice(8, 3)
            images = F.pad(images, [4] * 4, "reflect")[..., top : top + 64, left : left + 64]
            images = images.flip(3) if flip % 2 else images
        return images.contiguous(memory_format=torch.channels_last)


def official(arrays, channels, classes, options):
    network, val = common.resnet18_28(channels, classes), loader(arrays, ["val"], 128)
    return common.train(
        network.to(common.DEVICE),
        loader(arrays, ["train"], 128, shuffle=True),
        F.cross_entropy,
        torch.optim.Adam(network.parameters(), lr=0.001),
        options,
        lambda progress: 0.1 ** ((progress >= 0.5) + (progress >= 0.75)),
        lambda network: common.auc(network, val),
    )


def fitted(arrays, channels, classes, options):
    import timm

    trunk = timm.create_model("resnet18.tv_in1k", True, num_classes=classes, in_chans=channels)
    network = nn.Sequential(Enlarged(), trunk).to(common.DEVICE, memory_format=torch.channels_last)
    return common.train(
        network,
        loader(arrays, ["train", "val"], 32, shuffle=True),
        F.cross_entropy,
        torch.optim.AdamW(network.parameters(), lr=0.001, fused=True),
        options,
        common.one_cycle,
    )


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    torch.manual_seed(options.seed)
    arrays = dict(np.load(options.data))
    test = loader(arrays, ["test"], 128)
    sizes = test.dataset[0][0].shape[0], int(arrays["train_labels"].max()) + 1
    network, times = (fitted if options.seconds else official)(arrays, *sizes, options)
    common.report(common.auc(network, test), times)
