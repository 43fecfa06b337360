"""nnU-Net's 3d_fullres with its schedule fitted to `--seconds` of training.

DATA has `image`, `mask` and `split`. Prints as JSON the steps made, the seconds of the default
prediction, and the test Dice.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import common
import nibabel
import numpy as np

NAME = "Dataset001_Benchmark"


def command(name, *arguments):
    program = Path(sys.executable).with_name(name)
    subprocess.run([program, *map(str, arguments)], check=True, stdout=sys.stderr)


def lay_out(rows, raw):
    for row in rows:
        ending, name = "Ts" if row["split"] == "test" else "Tr", Path(row["image"]).name
        for folder in ("images", "labels"):
            (raw / f"{folder}{ending}").mkdir(parents=True, exist_ok=True)
        shutil.copy(row["image"], raw / f"images{ending}" / name.replace(".nii", "_0000.nii"))
        shutil.copy(row["mask"], raw / f"labels{ending}" / name)
    description = {
        "channel_names": {"0": "MRI"},
        "labels": {"background": 0, "anterior": 1, "posterior": 2},
        "numTraining": sum(row["split"] != "test" for row in rows),
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(description))


def train(seconds, seed):
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    torch.manual_seed(seed)
    trainer = get_trainer_from_args(NAME, "3d_fullres", "all", device=common.DEVICE)
    trainer.on_train_start()
    torch.set_num_threads(os.cpu_count())
    trainer.network.train()
    started, steps = time.monotonic(), 0
    while (spent := time.monotonic() - started) < seconds:
        trainer.lr_scheduler.step(int(trainer.num_epochs * spent / seconds))
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()
    return steps


def dice(one, other):
    one, other = (np.asarray(nibabel.load(file).dataobj) for file in (one, other))
    pairs = [(one == value, other == value) for value in (1, 2)]
    return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


def main(table, work, seconds, seed):
    for folder in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{folder}"] = str(work / folder)
    os.environ.update(nnUNet_n_proc_DA="1")
    raw, masks = work / "raw" / NAME, work / "masks"
    lay_out(list(csv.DictReader(table.read_text().splitlines())), raw)
    command("nnUNetv2_plan_and_preprocess", "-d", 1, "-c", "3d_fullres", "-np", 2, "-npfp", 2)
    steps = train(seconds, seed)
    started = time.monotonic()
    where = ("-i", raw / "imagesTs", "-o", masks, "-d", 1)
    command("nnUNetv2_predict", *where, "-c", "3d_fullres", "-f", "all", "-device", common.DEVICE)
    predicting = time.monotonic() - started
    scores = [dice(truth, masks / truth.name) for truth in (raw / "labelsTs").iterdir()]
    print(json.dumps({"steps": steps, "predict_seconds": predicting, "quality": np.mean(scores)}))


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    main(options.data, options.work, options.seconds, options.seed)
