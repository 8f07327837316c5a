"""Whole networks against ONNX Runtime: small ones by default, and at full size with --full-size."""

import numpy as np
import pytest
from PIL import Image

import castiron
from bench import pretrained
from bench.engines import TOLERANCE, open_onnxruntime, relative_error
from bench.models import MODELS
from bench.networks import INPUT, NETWORKS, OUTPUT

# Odd at every stride, and not square.
SMALL = (49, 65)
FULL = (224, 224)


def error_of(runner, file, feeds):
    return relative_error(runner.run(feeds).values(), open_onnxruntime(file, 1)(feeds))


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("network", ["resnet18", "mobilenet_v2"])
def test_every_level_matches(network, level):
    model = MODELS[network].resized(size=SMALL)
    engine = castiron.compile(model.file(), target="native", opt_level=level)
    assert error_of(engine, model.file(), model.feeds()) <= TOLERANCE


@pytest.mark.parametrize("network", ["resnet18", "resnet50", "mobilenet_v2"])
def test_one_engine_serves_every_batch(network):
    model = MODELS[network].resized(size=SMALL)
    file = model.file(free=True)
    runner = castiron.compile(file, target="native").runner(threads=2)
    for batch in (3, 1, 10, 3):
        assert error_of(runner, file, model.resized(batch).feeds(seed=batch)) <= TOLERANCE, batch


def test_runs_repeat_to_the_bit():
    model = MODELS["resnet18"].resized(size=SMALL)
    runner = castiron.compile(model.file(), target="native").runner(threads=2)
    first, _, again = (runner.run(model.feeds(seed))[OUTPUT] for seed in (1, 2, 1))
    np.testing.assert_array_equal(again, first)


@pytest.mark.full_size
@pytest.mark.parametrize("network", NETWORKS)
def test_full_size_network_matches(network):
    model = MODELS[network]
    engine = castiron.compile(model.file())
    for threads in (1, 2):
        assert error_of(engine.runner(threads=threads), model.file(), model.feeds()) <= TOLERANCE, threads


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
        feeds = {INPUT: as_input(photo)}
        (actual,), (expected,) = engine.run(feeds).values(), oracle(feeds)
        assert actual.argmax() == expected.argmax(), photo
        assert relative_error([actual], [expected]) <= TOLERANCE, photo
