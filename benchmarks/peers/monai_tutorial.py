"""DenseNet-121 at 96 in the manner of MONAI's 2D classification tutorial, with `CacheDataset`.

`monai_tutorial.py train TABLE` prints the rate of the second epoch as JSON.
`monai_tutorial.py predict FOLDER` runs the network over the folder's images.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from monai import transforms as t
from monai.data import CacheDataset, DataLoader, Dataset
from monai.networks.nets import DenseNet121

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
network = DenseNet121(spatial_dims=2, in_channels=1, out_channels=5).to(device)
loading = [
    t.LoadImaged("image", ensure_channel_first=True),
    t.ScaleIntensityd("image"),
    t.Resized("image", (96, 96)),
]


def train(table):
    random = [
        t.RandRotated("image", range_x=0.26, prob=0.5),
        t.RandFlipd("image", spatial_axis=0, prob=0.5),
        t.RandZoomd("image", min_zoom=0.9, max_zoom=1.1, prob=0.5),
    ]
    rows = pd.read_csv(table).query("split == 'train'")[["image", "label"]].to_dict("records")
    cached = CacheDataset(rows, t.Compose(loading + random), progress=False)
    loader = DataLoader(cached, batch_size=16, shuffle=True)
    optimiser = torch.optim.Adam(network.parameters(), 1e-5)
    for _ in range(2):
        started = time.monotonic()
        for batch in loader:
            optimiser.zero_grad()
            outputs = network(batch["image"].to(device))
            (
                loss := torch.nn.functional.cross_entropy(outputs, batch["label"].to(device))
            ).backward()
            optimiser.step()
            loss.item()
    print(json.dumps({"images_per_second": len(rows) / (time.monotonic() - started)}))


@torch.no_grad()
def predict(folder):
    rows = [{"image": str(file)} for file in sorted(Path(folder).glob("*/*.*g"))]
    loader = DataLoader(Dataset(rows, t.Compose(loading)), batch_size=32)
    print(sum(len(network.eval()(batch["image"].to(device)).softmax(1).cpu()) for batch in loader))


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](sys.argv[2])
