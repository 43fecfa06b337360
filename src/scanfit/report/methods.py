"""The Methods text, from the run's real data and settings."""

from collections.abc import Iterator
from typing import Any

from scanfit.report.content import Content
from scanfit.stats.bootstrap import FEWEST_PATIENTS, draws_for

_SPLITS = {"train": "training", "val": "validation", "test": "test"}
_SCHEDULES = {
    "decay": "rose over the first 5% of the training, and fell linearly to 0 over the last 70%",
    "steps": "fell tenfold after 50% and after 75% of the training",
    "constant": "was constant",
}
#: By a part of a network's name, its paper's title and arXiv number.
_PAPERS = {
    "mobilenetv3": ("Searching for MobileNetV3", "1905.02244"),
    "densenet": ("Densely Connected Convolutional Networks", "1608.06993"),
    "dinov2": ("DINOv2: Learning Robust Visual Features without Supervision", "2304.07193"),
    "convnext_": ("A ConvNet for the 2020s", "2201.03545"),
    "efficientnet_b": (
        "EfficientNet: Rethinking Model Scaling for Convolutional Neural Networks",
        "1905.11946",
    ),
    "resnet": ("Deep Residual Learning for Image Recognition", "1512.03385"),
    "vgg": ("Very Deep Convolutional Networks for Large-Scale Image Recognition", "1409.1556"),
    "U-Net": ("U-Net: Convolutional Networks for Biomedical Image Segmentation", "1505.04597"),
}


def methods(content: Content) -> dict[str, str]:
    """Paragraphs by their headings."""
    parts = {"Data": _data, "Model": _model, "Statistics": _statistics, "Software": _software}
    texts = {heading: " ".join(filter(None, part(content))) for heading, part in parts.items()}
    return {heading: text for heading, text in texts.items() if text}


def references(content: Content) -> list[str]:
    members = " ".join(content.provenance["plan"][1:])
    return [f"{title}. arXiv:{n}." for word, (title, n) in _PAPERS.items() if word in members]


def _data(content: Content) -> Iterator[str]:
    counts, facts = content.audit.counts, content.audit.facts
    sizes = [
        f"{count:,} {_SPLITS[split]} images"
        + (f" of {counts['patients'][split]:,} patients" if "patients" in counts else "")
        for split, count in counts["images"].items()
        if split in _SPLITS
    ]
    stored = "evaluation" in content.provenance
    yield f"{'A stored model was scored on' if stored else 'The data had'} {', '.join(sizes)}."
    yield f"Splits: {facts['Splits']}." if "Splits" in facts else ""
    yield "Duplicates were sought by content."
    yield f"The model took {content.provenance['plan'][0]}."


def _model(content: Content) -> Iterator[str]:
    run = content.provenance
    members, specs = run["plan"][1:], content.networks
    yield f"It {'averages these members' if members[1:] else 'has one member'}:"
    yield f"{'; '.join(members)}."
    if any(spec.taps for spec in specs):
        yield (
            "A head was fitted by least squares on pooled features of several blocks, without "
            "augmentation. Its penalty and its weight came from predictions that each left out "
            "one patient."
        )
    if not all(spec.taps for spec in specs):
        yield from _training(run["recipe"], content.task.loss)
    if any(spec.taps for spec in specs) or (specs and run["recipe"]["init"] == "imagenet"):
        yield "Pretrained weights are those that timm publishes under the names above."


def _training(recipe: dict[str, Any], loss: str) -> Iterator[str]:
    yield f"Training minimised {loss}." if loss else ""
    yield (
        f"The learning rate {_SCHEDULES[recipe['schedule']]}, and the weight decay was "
        f"{recipe['weight_decay']:g}."
    )
    if layers := recipe.get("frozen_layers"):
        yield f"These layers stayed frozen: {', '.join(layers)}."
    if recipe["balance"]:
        yield f"Rarer classes and sites were drawn more often (balance {recipe['balance']:g} of 1)."
    wording = {
        "degrees": "turns of up to {:g}°",
        "zoom": "zooms of up to {:.0%}",
        "shift": "shifts of up to {:.0%}",
        "contrast": "changes of contrast and brightness of up to {:.0%}",
        "stretch": "stretching of up to {:.0%}",
        "gamma": "changes of gamma ({:g})",
        "colour": "changes of colour ({:g})",
        "elastic": "elastic deformation of {:.0%} of the images",
        "mirror": "mirroring",
    }
    used = {} if recipe["frozen"] else recipe["augment"]
    changes = [
        wording.get(n, n + " of {}").format(x) for n, x in used.items() if x and "elastic_" not in n
    ]
    yield (
        f"Augmentation was by random {', '.join(changes)}."
        if changes
        else "No augmentation was used."
    )


def _statistics(content: Content) -> Iterator[str]:
    if not content.lead:
        return
    metrics = content.metrics
    yield from content.task.methods(metrics, content.outcomes)
    yield (
        f"Intervals are 95% intervals from {draws_for(metrics[content.lead]['cases']):,} Bayesian "
        "bootstrap draws of patients (of images, where no patient is known), with one patient "
        "added who has a low outcome for the lower end and a high one for the upper end. For a "
        "proportion, this gives the Clopper–Pearson interval."
    )
    if "left_out" in metrics[content.lead]:
        yield (
            f"Means leave out the classes with fewer than {FEWEST_PATIENTS} positive or "
            "negative patients, unless no class has more than twice as many."
        )
    if metrics.get("subgroups") or "sites" in metrics:
        yield (
            "Each site or subgroup got up to 400 draws, and was compared with the largest by "
            "Newcombe's method, without correction for multiple comparisons."
        )


def _software(content: Content) -> Iterator[str]:
    run = content.provenance
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
    yield f"Training took {run['seconds']:.0f} s ({run['device']}) with seed {run['seed']},"
    yield f"using {versions}."
