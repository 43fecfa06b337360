"""Plans as values: nothing here trains."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scanfit.auto.fingerprint import Fingerprint
from scanfit.auto.hardware import Speed
from scanfit.auto.planner import Planner
from scanfit.auto.request import Request
from scanfit.recipe.options import TrainOptions, parse_options
from scanfit.tasks.task import Task


def data(train, shape=(224, 224), role="classify", channels=1):
    counts = train, train // 6 + 1, train // 4 + 1
    return Fingerprint(role, 2, *counts, channels, shape, (1,) * len(shape), shape, True)


def plan(fingerprint, seconds=math.inf, speed=1, **options):
    request = Request.of(parse_options(options, TrainOptions))
    planner = Planner(fingerprint, Task(), request, Speed(speed, speed), seconds)
    return planner.plan(planner.preprocessing())


def pixels(spec):
    return math.prod(spec.shape)


FAMILIES = "light", "mobilenet", "efficientnet", "convnext"
FINGERPRINTS = st.builds(
    data,
    st.integers(8, 100_000),
    st.sampled_from([(28, 28), (150, 120), (900, 900), (28, 28, 28), (256, 256, 120)]),
    st.sampled_from(["classify", "classify", "segment"]),
    st.sampled_from([1, 3]),
)


@settings(max_examples=150)
@given(FINGERPRINTS, st.floats(1, 3000), st.floats(1, 3), st.sampled_from([0.2, 1, 3, 40]))
def test_the_plan_never_shrinks_as_the_time_grows(fingerprint, seconds, factor, speed):
    short, long = plan(fingerprint, seconds, speed), plan(fingerprint, seconds * factor, speed)
    assert short.candidates
    assert long.rows >= short.rows and long.judged >= short.judged
    assert len(long.frozen) >= len(short.frozen)
    for less, more in zip(short.frozen, long.frozen, strict=False):
        assert more.spec.name == less.spec.name and pixels(more.spec) >= pixels(less.spec)
        assert max(more.spec.taps) >= max(less.spec.taps)
    if short.network:
        less, more = (
            (next(at for at, name in enumerate(FAMILIES) if name in spec.name), pixels(spec))
            for spec in (short.network.spec, long.network.spec)
        )
        assert more >= less or fingerprint.dims == 3  # patches are rounded to the strides
        assert long.network.seconds >= short.network.seconds - 1e-6
    fine, coarse = long.preprocessing, short.preprocessing
    if fine.shape and coarse.shape:
        assert math.prod(fine.shape) >= math.prod(coarse.shape)
    else:
        assert math.prod(fine.spacing) <= math.prod(coarse.spacing) * 1.0001


@given(st.integers(8, 100_000), st.floats(30, 3000), st.sampled_from([1, 3]))
def test_the_candidates_fit_into_the_time(train, seconds, speed):
    found = plan(data(train), seconds, speed)
    assert len(found.candidates) == 1 or sum(c.seconds for c in found.candidates) <= seconds


@given(st.integers(200, 20_000), st.floats(30, 2000))
def test_one_more_image_changes_the_shares_little(train, seconds):
    one, other = (plan(data(count), seconds).network for count in (train, train + 1))
    given = [network.seconds if network else 0 for network in (one, other)]
    assert given[0] == pytest.approx(given[1], abs=max(6, seconds / 100))


def test_few_images_get_frozen_heads_first_and_many_get_fine_tuning():
    few, many = plan(data(400), 120), plan(data(20_000), 120)
    assert len(few.frozen) >= 3
    assert many.network.seconds > 80 and len(many.frozen) == 1
    assert "frozen densenet121" in str(few) and "from pretrained weights" in str(many)


@pytest.mark.parametrize("option", [{"lr": 0.123}, {"batch_size": 7}, {"epochs": 2}])
def test_a_training_option_brings_a_network_that_follows_it(option):
    assert plan(data(100), 10).network is None
    found = plan(data(100), 10, **option)
    assert found.network and all(getattr(found.recipe, name) == option[name] for name in option)


def test_with_epochs_the_time_changes_nothing():
    assert plan(data(900), 20, epochs=3) == plan(data(900), 2000, epochs=3)


@given(st.integers(8, 100_000), st.floats(1, 3000))
def test_every_candidate_has_the_users_size(train, seconds):
    assert {c.spec.shape for c in plan(data(train), seconds, size=56).candidates} == {(56, 56)}
