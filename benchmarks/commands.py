"""Every command on large or awkward inputs, from the shell and from Python."""

import shutil
import sys

import generated

#: Times the call alone, after the imports that any command needs.
_CALL = """
import json, time, scanfit, torch
function, started = scanfit.{name}, time.monotonic()
function(*{arguments!r}, **{options!r})
print(json.dumps(time.monotonic() - started))
"""


def _time_all(bench, title, data, inputs, **length):
    """Each training is short and from scratch, so that the times show the cost of the data."""
    run, one = bench.work / "commands/train", min(inputs.rglob("[!.]*.*"))
    quick = {"init": "none"} | length
    calls = {
        "check": ([data], {}),
        "train": ([data], quick | {"out": "train"}),
        "pretrain": ([data], length | {"out": "pretrain"}),
        "search": ([data], quick | {"lr": "0.01,0.001", "out": "search"}),
        "evaluate": ([run, data], {"out": "evaluate"}),
        "predict": ([run, inputs], {"out": "predict"}),
        "explain": ([run, one], {"out": "explain"}),
        "export": ([run], {"out": "model.onnx"}),
    }
    for way in filter(bench.wants, ("shell", "Python")):
        shutil.rmtree(folder := run.parent, ignore_errors=True)
        seconds, peak = {}, 0
        for name, (arguments, options) in calls.items():
            arguments = list(map(str, arguments))
            options = {k: str(folder / v) if k == "out" else v for k, v in options.items()}
            if way == "shell":
                words = [f"--{option}={value}" for option, value in options.items()]
                timed = bench.scanfit(name, *arguments, *words, mapped=False)
            else:
                script = _CALL.format(name=name, arguments=arguments, options=options)
                timed = bench.run(sys.executable, "-c", script, mapped=False)
            seconds[name] = timed.seconds if way == "shell" else round(timed.printed, 2)
            peak = max(peak, timed.gigabytes)
        bench.note("commands", data=title, way=way, gigabytes=peak, **seconds)


def commands_xrays(bench):
    folder = generated.large_xrays(bench.work / "xrays", 20)
    _time_all(bench, "20 PNGs of 4,000×5,000, 16 bits", folder, folder, epochs=1)


def commands_dicom(bench):
    folder = generated.compressed_dicoms(bench.work / "dicoms", 20)
    _time_all(
        bench, "20 DICOMs of 2,000×2,500, JPEG 2000 and JPEG Lossless", folder, folder, epochs=1
    )


def commands_ct(bench):
    folder = generated.cts(bench.work / "thick-ct", 8, slices=40, thickness=5, suffix=".nii.gz")
    _time_all(
        bench, "8 CTs of 512×512×40 with masks, 5 mm slices", folder, folder / "images", time="30s"
    )


def commands_many(bench):
    folder = generated.small_pictures(bench.work / "small-100000", 100_000)
    _time_all(bench, "100,000 PNGs of 28×28", folder, folder, time="90s")


BENCHMARKS = [commands_xrays, commands_dicom, commands_ct, commands_many]
