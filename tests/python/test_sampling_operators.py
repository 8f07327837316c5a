"""Operators that sample images and transform signals, at odd and free sizes."""

import numpy as np
import pytest
from one_layer import Fixed, Layer, assert_equal, fails_with, integers, normal
from onnx.reference import ReferenceEvaluator

f32 = np.float32


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align):
    operands = normal(2, 3, 5, 7), 2 * normal(2, 4, 9, 2)
    layer = Layer("GridSample", *operands, mode=mode, padding_mode=padding, align_corners=align, free=True)
    layer.assert_matches_peer(atol=3e-5)
    assert layer(operands[0], normal(2, 0, 9, 2)).shape == (2, 3, 0, 9)


def test_samples_outside_are_zero_whatever_the_edge_holds():
    grid = f32([[[[5, 0], [np.inf, 0], [0, -1e30]]]])
    assert_equal(Layer("GridSample", np.full((1, 1, 2, 2), np.inf, f32), grid)().ravel(), [0, 0, 0])


@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(align):
    layer = Layer("AffineGrid", normal(2, 2, 3), [2, 1, 5, 7], align_corners=align, free={0: [0]})
    layer.assert_matches_peer()
    with fails_with("axis 0 of its theta has size 2, but must have 3"):
        layer(normal(2, 2, 3), [3, 1, 5, 7])


def regions(count):
    """Of many sizes, and some partly outside a 13 by 17 image at scale 0.5."""
    starts = normal(count, 2) * 8 + 8
    return np.hstack([starts, starts + np.abs(normal(count, 2, seed=1)) * 20])


@pytest.mark.parametrize(
    ("opset", "mode", "ratio"), [(10, "avg", 0), (16, "avg", 0), (16, "avg", 2), (16, "max", 0)]
)
def test_roi_align(opset, mode, ratio):
    x, corners, images = normal(2, 5, 13, 17), regions(23), integers(0, 2, 23)
    corners[0, 2:] = corners[0, :2]
    bins = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    layer = Layer(
        "RoiAlign", x, corners, images, opset=opset, mode=mode, sampling_ratio=ratio, free=True, **bins
    )
    layer.assert_matches_peer()
    assert layer(x, corners[:0], images[:0]).shape == (0, 5, 3, 2)
    for image in -1, 2:
        with fails_with(f"a region's batch index is {image}, but the batch has 2 images"):
            layer(x, corners[:1], [image])


def test_max_roi_pool():
    rows = np.hstack([f32(integers(0, 2, 23, 1)), np.round(regions(23))])
    attributes = {"pooled_shape": [3, 2], "spatial_scale": 0.5}
    Layer("MaxRoiPool", normal(2, 5, 13, 17), rows, free=True, **attributes).assert_matches_peer()


def test_deformable_convolution():
    offsets, mask = 2 * normal(2, 3 * 6 * 2, 3, 6), normal(2, 3 * 6, 3, 6)
    operands = normal(2, 6, 7, 7), Fixed(normal(4, 3, 3, 2)), offsets, Fixed(normal(4)), mask
    window = {"pads": [1, 0, 0, 1], "strides": [2, 1], "dilations": [1, 2]}
    layer = Layer("DeformConv", *operands, group=2, offset_group=3, free=True, **window)
    layer.assert_matches_peer()
    with fails_with("axis 3 of its offsets has size 5, but must have 6"):
        layer(operands[0], offsets[..., :5])


def as_parts(z):
    return np.stack([z.real, z.imag], -1)


def assert_spectrum(actual, expected):
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=2e-6 * np.abs(expected).max(initial=0), strict=False
    )
    assert actual.shape == expected.shape


# One product, two and three factors, a long factor, and a prime.
@pytest.mark.parametrize("length", [1, 400, 1000, 30030, 3 * 257, 1009])
def test_dft_of_a_fixed_length(length):
    x = normal(2, length, 2)
    assert_spectrum(Layer("DFT", x)(), as_parts(np.fft.fft(x.astype(np.float64) @ [1, 1j])))


@pytest.mark.parametrize(
    ("inverse", "onesided", "transform"), [(0, 1, np.fft.rfft), (1, 0, np.fft.ifft), (1, 1, np.fft.irfft)]
)
def test_dft_of_a_free_length(inverse, onesided, transform):
    parts = 1 + inverse
    layer = Layer(
        "DFT", normal(1, 1, 1, parts), 1, opset=17, inverse=inverse, onesided=onesided, free={0: [0, 1]}
    )
    for batch, given, length in (
        (2, 9, 9),
        (2, 9, 4),
        (1, 3, 12),
        (0, 5, 5),
        (2, 600, 513),
        (1, 200_003, 200_003),
    ):
        x = normal(batch, given, 1, parts)
        expected = as_parts(transform(x.astype(np.float64) @ [1, 1j][:parts], length, axis=1))
        assert_spectrum(layer(x, length), expected[..., :1] if inverse and onesided else expected)
    with fails_with("its length must be positive, but is 0"):
        layer(x, 0)


def test_stft():
    layer = Layer("STFT", normal(2, 101, 1), Fixed(7), Fixed(normal(15)), free={0: [0, 1]})
    layer.assert_matches_peer(atol=1e-4)
    with fails_with("its signal has 14 samples, but a frame takes 15"):
        layer(normal(1, 14, 1))


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(op):
    layer = Layer(op, 401, periodic=0)
    layer.assert_matches_peer()
    assert layer(0).shape == (0,)
    with fails_with("its size cannot be negative, but it is given -1"):
        layer(-1)


def test_mel_weights():
    layer = Layer("MelWeightMatrix", 80, 400, 16000, f32(20), f32(7600))
    np.testing.assert_allclose(
        layer(), ReferenceEvaluator(layer.model).run(None, layer.examples)[0], atol=1e-7
    )
