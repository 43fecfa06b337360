"""MedMNIST's ResNet-18 recipe in stock PyTorch: `medmnist_official.py FILE.npz EPOCHS`.

From scratch, 100 epochs of Adam 0.001, times 0.1 at epochs 50 and 75, batch 128, the epoch with
the best validation AUC kept. It stops after EPOCHS of them, and prints as JSON the test AUC and
accuracy and the median seconds of an epoch.
"""

import copy
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from medmnist import INFO
from medmnist.evaluator import getACC, getAUC
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet18


def loader(arrays, split, shuffle=False):
    images = torch.from_numpy(arrays[f"{split}_images"]).float() / 127.5 - 1
    images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2).contiguous()
    labels = torch.from_numpy(arrays[f"{split}_labels"][:, 0]).long()
    return DataLoader(TensorDataset(images, labels), batch_size=128, shuffle=shuffle)


@torch.no_grad()
def score(network, batches, task):
    network.eval()
    scores = np.concatenate([network(images).softmax(1) for images, _ in batches])
    truth = batches.dataset.tensors[1].numpy()
    return {"auc": getAUC(truth, scores, task), "accuracy": getACC(truth, scores, task)}


def main(file, epochs):
    torch.manual_seed(0)
    info, arrays = INFO[file.stem], np.load(file)
    train, val = loader(arrays, "train", shuffle=True), loader(arrays, "val")
    network = resnet18(num_classes=len(info["label"]))
    network.conv1 = nn.Conv2d(info["n_channels"], 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    optimiser = torch.optim.Adam(network.parameters(), lr=0.001)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [50, 75], gamma=0.1)
    best_auc, best, times = -1.0, network, []
    for _ in range(epochs):
        started = time.monotonic()
        network.train()
        for images, labels in train:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
        schedule.step()
        if (auc := score(network, val, info["task"])["auc"]) > best_auc:
            best_auc, best = auc, copy.deepcopy(network)
        times.append(time.monotonic() - started)
    scores = score(best, loader(arrays, "test"), info["task"])
    print(json.dumps(scores | {"epoch_seconds": np.median(times)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
