import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from scipy import ndimage

from scanfit.pipeline.resizing import Graph
from scanfit.tasks.decision import Cleaning
from scanfit.tasks.segment.cleaning import cleaned, dice_after, harmless, in_graph

NONE = Cleaning()


def drawn(*rows):
    return np.array([[int(mark) for mark in row.replace(".", "0")] for row in rows], np.uint8)


MASK = drawn("111...1.", "1.1.....", "111..22.", ".....22.", "11......")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Cleaning(share=1), ("111.....", "1.1.....", "111..22.", ".....22.", "........")),
        (Cleaning(share=0.25), ("111.....", "1.1.....", "111..22.", ".....22.", "11......")),
        (Cleaning(least=9), ("........", "........", ".....22.", ".....22.", "........")),
        (Cleaning(holes=True), ("111...1.", "111.....", "111..22.", ".....22.", "11......")),
    ],
)
def test_each_rule_on_a_worked_case(rule, expected):
    np.testing.assert_array_equal(cleaned(MASK, [NONE, rule, NONE]), drawn(*expected))


def test_a_ring_keeps_what_it_encloses():
    ring = drawn("111", "121", "111")
    np.testing.assert_array_equal(cleaned(ring, [NONE, Cleaning(holes=True)]), ring)


def test_structures_that_touch_are_one_body_to_the_first_rule():
    mask = drawn("112.222", "112.2..")
    np.testing.assert_array_equal(cleaned(mask, [Cleaning(1)]), drawn("112....", "112...."))


def test_only_rules_that_spare_the_labelled_masks_are_tried():
    one, two = np.zeros((2, 20, 20), np.uint8)
    one[2:10, 2:10] = two[2:10, 2:10] = two[14:18, 14:18] = 1
    assert harmless([one] * 3, 1)[-1] == Cleaning(1, 16, True)
    assert not any(rule.share == 1 for rule in harmless([one, two], 1))
    one[4:8, 4:8] = 0
    assert not any(rule.holes for rule in harmless([one], 1))
    assert harmless([one], 2) == [Cleaning()]


def test_dice_after_each_rule():
    truth = cleaned(MASK, [NONE, Cleaning(share=1)])
    assert dice_after([Cleaning(), Cleaning(share=1)], MASK, truth, 1) == [16 / 19, 1]
    assert dice_after([Cleaning(), Cleaning(least=5)], MASK, truth * 0, 2) == [0, 1]


@pytest.mark.parametrize("shape", [(40, 33), (14, 17, 12)])
def test_the_graph_cleans_as_prediction_does(shape):
    noise = np.random.default_rng(0).normal(size=(2, 4, *shape))
    chances = np.exp(ndimage.gaussian_filter(noise, 0.7, axes=range(2, noise.ndim)))
    chances[:, 1] *= 1.8
    chances[0, 0, *[4] * len(shape)], chances[0, 1, *[slice(2, 7)] * len(shape)] = 99, 50
    rules = Cleaning(1), Cleaning(0.25, 3, True), Cleaning(share=1), Cleaning(least=4)
    g = Graph("test")
    g.ArgMax(in_graph(g, "in", rules, len(shape)), axis=1, keepdims=0, out="out")
    given = helper.make_tensor_value_info("in", TensorProto.DOUBLE, chances.shape)
    found = helper.make_tensor_value_info("out", TensorProto.INT64, None)
    graph = helper.make_graph(g.nodes, "test", [given], [found])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    (masks,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"in": chances})
    before = chances.argmax(1)
    np.testing.assert_array_equal(masks, [cleaned(mask, rules) for mask in before])
    assert (masks[before == 0] == 1).any() and (masks[before == 2] == 0).any()
