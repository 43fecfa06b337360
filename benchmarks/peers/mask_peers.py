"""U-Nets for pictures or slices, with a schedule fitted to the time. Prints the test Dice as JSON.

DATA is a table with `image`, `mask` and `split`. `smp` is segmentation_models.pytorch's U-Net on a
pretrained ResNet-34, and `monai` is MONAI's UNet from scratch.
Both have MONAI's augmentation and loss, channels-last, and bf16 where the hardware has it.
"""

import csv

import common
import nibabel
import numpy as np
import torch
from monai import transforms as t
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.utils import set_determinism
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F


def read(row):
    """Slices × channels × sides, standardised, and the mask."""
    if ".nii" in row["image"]:
        image, mask = (nibabel.load(row[k]).get_fdata(dtype="f4").T for k in ("image", "mask"))
        image = (image[:, None] - image.mean()) / image.std()
    else:
        image = np.float32(Image.open(row["image"]).convert("RGB")).transpose(2, 0, 1)[None]
        image, mask = (image - 115) / 58, np.array(Image.open(row["mask"]).convert("L"))[None] > 127
    return torch.tensor(image), torch.tensor(mask.astype("u1"))


def shrunk(image, size):
    return F.interpolate(image, (size, size), mode="bilinear", antialias=True)


class Slices(torch.utils.data.Dataset):
    def __init__(self, rows, options):
        self.pairs, keys, size = [], ("image", "mask"), options.size
        for image, mask in map(read, rows):
            small = F.interpolate(mask[:, None], (size, size), mode="nearest-exact")
            self.pairs += zip(shrunk(image, size), small, strict=True)
        self.classes = 1 + max(int(mask.max()) for _, mask in self.pairs)
        changes = {"rotate_range": 0.4, "scale_range": (0.2, 0.2), "cache_grid": True}
        steps = [
            t.RandAffined(keys, (size, size), 0.7, mode=("bilinear", "nearest"), **changes),
            *[t.RandFlipd(keys, 0.5, axis) for axis in (0, 1) if options.flip],
            t.RandScaleIntensityd("image", 0.2, prob=0.5),
            t.RandShiftIntensityd("image", 0.2, prob=0.5),
        ]
        self.augment = t.Compose(steps)

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, at):
        found = self.augment(dict(zip(("image", "mask"), self.pairs[at], strict=True)))
        return found["image"].as_tensor(), found["mask"].as_tensor()


def make_network(name, channels, classes):
    if name == "monai":
        return UNet(
            2, channels, classes, (16, 32, 64, 128, 256), (2,) * 4, num_res_units=2, norm="batch"
        )
    import segmentation_models_pytorch as smp

    return smp.Unet("tu-resnet34", in_channels=channels, classes=classes)


@torch.no_grad()
def dice(network, row, options, classes):
    """On the mask's own grid. A volume keeps the largest body of each structure."""
    image, truth = read(row)
    with common.mixed():
        logits = network(shrunk(image, options.size).to(common.DEVICE)).float().cpu()
    found, scores = F.interpolate(logits, truth.shape[1:], mode="bilinear").max(1)[1].numpy(), []
    for value in range(1, classes):
        own, true = found == value, truth.numpy() == value
        if len(found) > 1 and own.any():
            labels = ndimage.label(own)[0]
            own = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
        scores.append(2 * (own & true).sum() / (own.sum() + true.sum()))
    return np.mean(scores)


def main(options):
    set_determinism(options.seed, use_deterministic_algorithms=False)
    rows = list(csv.DictReader(options.data.read_text().splitlines()))
    slices = Slices([row for row in rows if row["split"] != "test"], options)
    network = make_network(options.network, len(slices.pairs[0][0]), slices.classes)
    network.to(common.DEVICE, memory_format=torch.channels_last)
    network, times = common.train(
        network,
        torch.utils.data.DataLoader(slices, options.batch, shuffle=True, drop_last=True),
        DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True),
        torch.optim.AdamW(network.parameters(), options.lr, fused=True),
        options,
        common.one_cycle,
    )
    test = [row for row in rows if row["split"] == "test"]
    common.report(np.mean([dice(network, row, options, slices.classes) for row in test]), times)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--network", choices=("smp", "monai"), required=True)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--flip", action="store_true")
    main(parser.parse_args())
