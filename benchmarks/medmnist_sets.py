"""MedMNIST: `auto` and the small CNN, on the whole official test split."""


def _seeds(bench, name, *options):
    for seed in range(bench.seeds):
        run = bench.scanfit(
            "train", bench.data / f"medmnist/{name}.npz", "--seed", seed, *options, out=name
        )
        leak_free = run.figures("auc")["auc"], run.metrics["test"]["cases"]
        bench.note(
            name,
            seed=seed,
            options=options,
            leak_free=leak_free,
            **run.figures("auc", "medmnist_accuracy", cases="test_all"),
        )


def breast(bench):
    _seeds(bench, "breastmnist")


def retina(bench):
    _seeds(bench, "retinamnist")


def small_cnn(bench):
    _seeds(bench, "breastmnist", "--recipe", "small-cnn")


def vessel(bench):
    _seeds(bench, "vesselmnist3d", "--time", "2m")


BENCHMARKS = [breast, retina, small_cnn, vessel]
