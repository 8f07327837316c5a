"""Whole networks against ONNX Runtime: small ones by default, and at full size with --full-size."""

import numpy as np
import pytest
from PIL import Image

import castiron
from bench import pretrained
from bench.engines import TOLERANCE, open_onnxruntime, relative_error
from bench.models import seeded_model
from bench.networks import INPUT, NETWORKS, OUTPUT, random_images

# Odd at every stride, and not square.
SMALL = (49, 65)
FULL = (224, 224)


def error_of(runner, model, images):
    return relative_error(runner.run({INPUT: images})[OUTPUT], open_onnxruntime(model, 1)(images))


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("network", ["resnet18", "mobilenet_v2"])
def test_every_level_matches(network, level):
    model = seeded_model(network, 1, SMALL)
    engine = castiron.compile(model, target="native", opt_level=level)
    assert error_of(engine, model, random_images(1, SMALL)) <= TOLERANCE


@pytest.mark.parametrize("network", ["resnet18", "resnet50", "mobilenet_v2"])
def test_one_engine_serves_every_batch(network):
    model = seeded_model(network, "batch", SMALL)
    runner = castiron.compile(model, target="native").runner(threads=2)
    for batch in (3, 1, 10, 3):
        assert error_of(runner, model, random_images(batch, SMALL, seed=batch)) <= TOLERANCE, batch


def test_runs_repeat_to_the_bit():
    runner = castiron.compile(seeded_model("resnet18", 1, SMALL), target="native").runner(threads=2)
    first, _, again = (runner.run({INPUT: random_images(1, SMALL, seed)})[OUTPUT] for seed in (1, 2, 1))
    np.testing.assert_array_equal(again, first)


@pytest.mark.full_size
@pytest.mark.parametrize("network", NETWORKS)
def test_full_size_network_matches(network):
    model = seeded_model(network, 1, FULL)
    engine = castiron.compile(model)
    for threads in (1, 2):
        assert error_of(engine.runner(threads=threads), model, random_images(1, FULL)) <= TOLERANCE, threads


def as_input(photo):
    pixels = np.asarray(Image.open(photo).convert("RGB").resize(FULL)) / 255
    normal = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normal.transpose(2, 0, 1)[None], np.float32)


def photos_in(folder):
    photos = sorted(path for path in folder.iterdir() if path.suffix.lower() in {".jpg", ".jpeg", ".png"})
    assert photos, f"{folder} holds no JPEG or PNG file"
    return photos


@pytest.mark.full_size
def test_pretrained_network_gives_the_same_class(pytestconfig):
    folder = pytestconfig.getoption("--photos")
    try:
        model = pretrained.resnet18()
        photos = photos_in(folder) if folder else [pretrained.photo()]
    except pretrained.UnavailableError as error:
        (pytest.fail if folder else pytest.skip)(str(error))
    engine = castiron.compile(model)
    oracle = open_onnxruntime(model, 1)
    for photo in photos:
        images = as_input(photo)
        actual, expected = engine.run({INPUT: images})[OUTPUT], oracle(images)
        assert actual.argmax() == expected.argmax(), photo
        assert relative_error(actual, expected) <= TOLERANCE, photo
