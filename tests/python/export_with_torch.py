"""Exports models as their users would, with both of PyTorch's exporters.

Usage: export_with_torch.py NAME FOLDER. It runs in an environment of its own; see exports.py.
"""

import json
import sys
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

BATCH = {0: "batch"}
TOKENS = {0: "batch", 1: "length"}
IMAGES = {0: "batch", 2: "height", 3: "width"}


class Call(nn.Module):
    """Gives a model a forward() that takes and returns plain tensors."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def export(folder, model, inputs, outputs, *, dynamo, opset):
    """`inputs` gives each name an example and its free axes."""
    examples = tuple(example for example, _ in inputs.values())
    if dynamo:
        axes = tuple(free for _, free in inputs.values())
        options = {"dynamic_shapes": (axes,) if isinstance(model, Call) else axes}
    else:
        options = {"dynamic_axes": {name: free for name, (_, free) in inputs.items()}}
    names = {"input_names": list(inputs), "output_names": outputs}
    path = folder / "model.onnx"
    torch.onnx.export(model.eval(), examples, path, dynamo=dynamo, opset_version=opset, **names, **options)


def padded_mask(*shape):
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, ..., -2:] = 0
    return mask


def distilbert_sst2(folder):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    inputs = {
        "input_ids": (torch.randint(1000, (2, 9)), TOKENS),
        "attention_mask": (padded_mask(2, 9), TOKENS),
    }
    call = Call(model, lambda model, tokens, mask: model(tokens, mask).logits)
    export(folder, call, inputs, ["logits"], dynamo=False, opset=17)


def decoder_step(model, tokens, mask, positions, *past):
    cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
    logits = model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def distilgpt2(folder):
    """Also records a prompt, and the 30 tokens that PyTorch continues it with."""
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The foundry poured its first", return_tensors="pt"
    )
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=30)[0].tolist()
    (folder / "greedy.json").write_text(json.dumps({"prompt": tokens[:-30], "continuation": tokens[-30:]}))

    parts = [f"{layer}.{role}" for layer in range(model.config.n_layer) for role in ("key", "value")]
    inputs = {
        "input_ids": (torch.randint(1000, (2, 3)), TOKENS),
        "attention_mask": (padded_mask(2, 8), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(5, 8).repeat(2, 1), TOKENS),
        **{f"past.{part}": (torch.randn(2, 12, 5, 64), {0: "batch", 2: "past"}) for part in parts},
    }
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    export(folder, Call(model, decoder_step), inputs, outputs, dynamo=True, opset=18)


def vit(folder):
    """At this opset, attention is one operator."""
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    call = Call(model, lambda model, pixels: model(pixels).logits)
    inputs = {"pixel_values": (torch.randn(2, 3, 224, 224), BATCH)}
    export(folder, call, inputs, ["logits"], dynamo=True, opset=23)


def detr(folder):
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {
        "pixel_values": (torch.randn(2, 3, 96, 128), IMAGES),
        "pixel_mask": (padded_mask(2, 96, 128), {0: "batch", 1: "height", 2: "width"}),
    }
    call = Call(model, lambda model, pixels, mask: model(pixels, mask).to_tuple()[:2])
    export(folder, call, inputs, ["logits", "boxes"], dynamo=False, opset=17)


def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder(folder):
    call = Call(whisper().model.encoder, lambda model, features: model(features).last_hidden_state)
    inputs = {"input_features": (torch.randn(1, 80, 3000), BATCH)}
    export(folder, call, inputs, ["last_hidden_state"], dynamo=False, opset=14)


def whisper_decoder(folder):
    def decode(model, tokens, states):
        return model(decoder_input_ids=tokens, encoder_outputs=(states,), use_cache=False).logits

    inputs = {
        "input_ids": (torch.randint(1000, (2, 5)), TOKENS),
        "encoder_hidden_states": (torch.randn(2, 1500, 384), BATCH),
    }
    export(folder, Call(whisper(), decode), inputs, ["logits"], dynamo=True, opset=20)


def seeded(model, samples):
    """Makes every layer matter: no bias is zero, no branch is scaled away, and batch norms see real data."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif name.endswith("layer_scale") or parameter.dim() == 1:
            parameter.uniform_(0.4, 1)
        else:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
            module.train()
    model(samples)
    return model.eval()


def image_network(make, free, *, dynamo, opset):
    def run(folder):
        images = torch.randn(4, 3, 224, 224)
        inputs = {"input": (images[:2], free)}
        export(folder, seeded(make(), images), inputs, ["output"], dynamo=dynamo, opset=opset)

    return run


def double_convolution(inputs, outputs):
    def layer(channels):
        return nn.Conv2d(channels, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(*layer(inputs), *layer(outputs))


class UNet(nn.Module):
    """It takes any size, by padding each upsampled map to that of its skip connection."""

    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(double_convolution, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(double_convolution(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge, skip in zip(self.up, self.merge, reversed(skips), strict=True):
            x = up(x)
            rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
            x = functional.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
            x = merge(torch.cat([skip, x], 1))
        return self.head(x)


def detector(make):
    """One image of any size goes in; resizing, decoding and NMS are part of the graph."""

    def run(folder):
        images = list(torch.rand(8, 3, 240, 320))
        model = seeded(make(weights_backbone=None, num_classes=5), images)
        outputs = ["boxes", "scores", "labels"]
        call = Call(model, lambda model, image: tuple(map(model([image])[0].get, outputs)))
        export(
            folder, call, {"image": (images[0], {1: "height", 2: "width"})}, outputs, dynamo=False, opset=17
        )

    return run


EXPORTS = {
    **{
        run.__name__: run
        for run in (distilbert_sst2, distilgpt2, vit, detr, whisper_encoder, whisper_decoder)
    },
    "efficientnet": image_network(torchvision.models.efficientnet_b0, BATCH, dynamo=True, opset=18),
    "tf_efficientnet": image_network(
        lambda: timm.create_model("tf_efficientnet_b0"), IMAGES, dynamo=False, opset=13
    ),
    "convnext": image_network(torchvision.models.convnext_tiny, BATCH, dynamo=True, opset=18),
    "densenet": image_network(torchvision.models.densenet121, BATCH, dynamo=False, opset=11),
    "unet": image_network(UNet, IMAGES, dynamo=False, opset=17),
    "ssdlite": detector(torchvision.models.detection.ssdlite320_mobilenet_v3_large),
    "faster_rcnn": detector(torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad():
        EXPORTS[sys.argv[1]](Path(sys.argv[2]))
