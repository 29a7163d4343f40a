"""OpenVINO as a peer in float32: the stock pipeline, with its UNet and VAE compiled."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from torch import Tensor, nn


class Part(nn.Module):
    """A network's method, with tensors alone going in and out."""

    def __init__(self, network: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(*inputs)


def compiled(
    network: nn.Module, call: Callable[..., Tensor], *example: Tensor
) -> Callable[..., Tensor]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it then reports nothing
    import openvino

    small = [x[..., :16, :16] if x.ndim == 4 else x for x in example]  # quick to trace
    model = openvino.convert_model(Part(network, call), example_input=tuple(small))
    shapes = ([-1, *x.shape[1:]] if x.ndim > 1 else [1] for x in example)
    model.reshape(dict(enumerate(map(openvino.PartialShape, shapes))))
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    run = openvino.compile_model(model, "CPU", options)
    return lambda *inputs: torch.from_numpy(run([x.numpy() for x in inputs])[0])


def compile_pipeline(pipeline: Any) -> None:
    """For 512 px."""
    unet, vae = pipeline.unet, pipeline.vae
    z, context = torch.zeros(1, 4, 64, 64), torch.zeros(1, 77, unet.config.cross_attention_dim)
    noise = compiled(unet, lambda *x: unet(*x).sample, z, torch.ones(1), context)
    encode = compiled(vae, lambda x: vae.quant_conv(vae.encoder(x)), torch.zeros(1, 3, 512, 512))
    decode = compiled(vae, lambda x: vae.decode(x).sample, z)
    unet.forward = lambda z, t, encoder_hidden_states, **_: (
        noise(z, torch.tensor([float(t)]), encoder_hidden_states),
    )
    vae.encode = lambda x: SimpleNamespace(latent_dist=DiagonalGaussianDistribution(encode(x)))
    vae.decode = lambda z, **_: (decode(z),)
