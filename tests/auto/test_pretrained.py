from hypothesis import given
from hypothesis import strategies as st

from scanfit.auto.hardware import Slowness
from scanfit.auto.pretrained import DINO, Workload, choose


def workload(train, side=224, size=None):
    return Workload(train, train // 5, train // 4, side, 1, size, 1, Slowness())


def test_a_short_time_goes_to_tuning_where_there_are_enough_large_images():
    hurried = choose(workload(1500), 60, "spare")
    assert hurried.tuned and not hurried.frozen
    assert choose(workload(500), 20, "spare").frozen
    assert choose(workload(1500, side=28), 60, "spare").frozen
    assert DINO.name in [trunk.name for trunk in choose(workload(1500), 400, "spare").frozen]


def test_more_images_need_fewer_epochs_for_a_richer_network():
    assert "efficientnet" in choose(workload(6000), 1300, "spare").tuned.name
    assert "mobilenet" in choose(workload(6000), 600, "spare").tuned.name


@given(
    st.integers(10, 100_000),
    st.sampled_from([28, 128, 224]),
    st.sampled_from([None, 56, 448]),
    st.floats(1, 10_000),
    st.sampled_from(["only", "always", "spare", "needed"]),
)
def test_every_choice_has_a_network_at_the_users_size(train, side, size, seconds, tuning):
    choice = choose(workload(train, side, size), seconds, tuning)
    trunks = [*choice.frozen, *filter(None, [choice.tuned])]
    assert trunks
    assert size is None or {trunk.size for trunk in trunks} == {size}
    assert choice.tuned or tuning in ("spare", "needed")
    assert not choice.frozen or tuning != "only"
