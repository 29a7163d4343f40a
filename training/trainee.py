"""Everything that training changes, and its two lessons."""

import json
import random
from pathlib import Path
from typing import TypeVar

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from training import networks
from training.collage import Collages
from training.designs import Design
from training.lessons import Lesson
from training.texture import texture_gap
from vct.backbone.attention import AttentionCall, Layers, Rule
from vct.backbone.clip import Clip
from vct.backbone.critic import load_critic
from vct.backbone.text import Speller, TextEncoder
from vct.backbone.unet import UNet
from vct.backbone.weights import read_weights
from vct.files import BUNDLED

TOKEN_COUNTS = (1, 2, 3, 3, 3, 3, 5, 7)
POINTING_WEIGHT = 0.02
TEXTURE_UNTIL = 700  # the timestep that translating starts from
STYLE_ENCODER = "style_encoder.safetensors"
Network = TypeVar("Network", bound=nn.Module)


class Trainee(nn.Module):
    def __init__(self, design: Design, sample: Tensor) -> None:
        super().__init__()
        self.design, self.critic = design, load_critic(torch.device("cpu"), torch.bfloat16)
        tokenizer, clip = networks.make_text_encoder()
        self.text_encoder = _like(Clip(clip.config.to_dict()), clip)
        self.text = TextEncoder(Speller.of(tokenizer), self.text_encoder)
        self.codec = networks.fit_codec(sample, design.patch, design.channels)
        self.style = networks.StyleEncoder(design.channels)
        self.scheduler = networks.make_scheduler()
        unet = networks.make_unet(design)
        self.unet = _like(UNet(unet.config), unet)
        nn.init.zeros_(self.unet.conv_out.weight)
        self.layers = Layers.of(self.unet)

    def losses(self, lesson: Lesson, rng: random.Random) -> tuple[Tensor, ...]:
        crops = lesson.crops.to(self.unet.conv_in.weight.device)
        if lesson.collages:
            return self.copying_loss(crops, lesson.collages, rng)
        return self.denoising_loss(crops, lesson.words, rng)

    def denoising_loss(
        self, pixels: Tensor, words: list[str], rng: random.Random
    ) -> tuple[Tensor, ...]:
        """Denoise crops, given the style of the pair's other crop, or the kind's word, or ∅."""
        z, n = self.codec.analysis(pixels), rng.choice(TOKEN_COUNTS)
        styles = self.style(z)[torch.arange(len(z)) ^ 1, :n]
        named = {word: self.text.look_up(word).expand(n, -1) for word in networks.WORDS}
        vectors = [
            named[w] if rng.random() < 0.08 else s for w, s in zip(words, styles, strict=True)
        ]
        # ∅ is what inverts the content, so it sees photographs most.
        empty = [rng.random() < (0.55 if word == "photo" else 0.08) for word in words]
        return self._losses(z, self._context(torch.stack(vectors), empty), empty)

    def copying_loss(
        self, references: Tensor, collages: Collages, rng: random.Random
    ) -> tuple[Tensor, ...]:
        """Denoise collages while attending to the clean references that they were cut from.

        The last loss is for looking at the right place, which a small model is slow to discover.
        """
        clean, device = self.codec.analysis(references), references.device
        styles = self.style(clean)[collages.reference, : rng.choice(TOKEN_COUNTS)]
        context = self._context(styles, [rng.random() < 0.5 for _ in styles])
        memory: dict[str, list[Tensor]] = {}
        pointing, origins = [], collages.origins.to(device)

        def remember(call: AttentionCall) -> None:
            if call.name in self.layers.fine_decoder:
                memory[call.name] = [x.transpose(0, 1).flatten(1, 2) for x in (call.k(), call.v())]

        def recall(call: AttentionCall) -> Tensor | None:
            if call.name not in memory:
                return None
            k, v = memory[call.name]
            looks = (call.q() @ (k * k.size(-1) ** -0.5).mT).log_softmax(-1)
            pointing.append(-looks.take_along_dim(origins[:, None, :, None], -1).float().mean())
            return looks.exp() @ v

        with torch.autocast(device.type, torch.bfloat16):
            empty = self.text.empty().expand(len(clean), -1, -1)
            self.unet(clean, clean.new_zeros(1), empty, rule=remember)
        z = self.codec.analysis(collages.pixels.to(device))
        losses = self._losses(z, context, [False] * len(z), recall)
        return *losses, POINTING_WEIGHT * torch.stack(pointing).mean()

    def _context(self, vectors: Tensor, empty: list[bool]) -> Tensor:
        chosen = torch.tensor(empty, device=vectors.device)[:, None, None]
        return torch.where(chosen, self.text.empty(), self.text.embed(vectors))

    def _losses(
        self, z: Tensor, context: Tensor, inverts: list[bool], rule: Rule | None = None
    ) -> tuple[Tensor, Tensor]:
        """The error in v, and in texture. Passes that invert have to stay plain denoisers."""
        noise = torch.randn_like(z)
        # Stratified, and leaning to low noise, where texture is decided.
        u = (torch.randperm(len(z)) + torch.rand(len(z))) / len(z)
        t = (1000 * u**1.4).long().clamp(max=999).to(z.device)
        with torch.autocast(z.device.type, torch.bfloat16):
            v = self.unet(self.scheduler.add_noise(z, noise, t), t, context, rule=rule)
        error = v.float() - self.scheduler.get_velocity(z, noise, t)
        judged = (t < TEXTURE_UNTIL) & ~torch.tensor(inverts, device=z.device)
        if not (self.design.texture and judged.any()):
            return error.square().mean(), z.new_zeros(())
        spread = (1 - self.scheduler.alphas_cumprod.to(z)[t]).sqrt().view(-1, 1, 1, 1)
        ours, theirs = (self.codec.decode(x[judged]) for x in (z - spread * error, z))
        gap = texture_gap(self.critic, ours, theirs).sum() / len(z)
        return error.square().mean(), self.design.texture * gap

    def start_from(self, folder: Path) -> None:
        """Take over the weights that `export` wrote."""
        parts = {"unet": self.unet, "vae": self.codec, "text_encoder": self.text_encoder}
        for name, part in parts.items():
            part.load_state_dict(read_weights(next((folder / name).glob("*.safetensors"))))
        is_bundled = folder.resolve() == (BUNDLED / "mini").resolve()
        home = Path(__file__).parent if is_bundled else folder  # users have no use for it
        self.style.load_state_dict(load_file(home / STYLE_ENCODER))

    def export(self, folder: Path) -> None:
        """Write a diffusers folder, with the style encoder that further training needs."""
        unet = _like(networks.make_unet(self.design), self.unet).half()
        tokenizer, clip = networks.make_text_encoder()
        for weight in unet.parameters():
            weight.data += 0  # halving can leave −0, which equals 0 but has another fingerprint
        parts = {
            "unet": unet,
            "text_encoder": _like(clip, self.text_encoder),
            "tokenizer": tokenizer,
            "scheduler": self.scheduler,
        }
        for name, part in parts.items():
            part.save_pretrained(folder / name)
        (folder / "vae").mkdir(exist_ok=True)
        (folder / "vae/config.json").write_text(json.dumps(self.codec.config, indent=2) + "\n")
        codec = {name: x.contiguous() for name, x in self.codec.state_dict().items()}
        save_file(codec, folder / "vae/diffusion_pytorch_model.safetensors", {"format": "pt"})
        parts["vae"] = self.codec
        save_file(self.style.state_dict(), folder / STYLE_ENCODER)
        index = {n: [type(p).__module__.split(".")[0], type(p).__name__] for n, p in parts.items()}
        (folder / "model_index.json").write_text(json.dumps(index, indent=2) + "\n")


def _like(network: Network, other: nn.Module) -> Network:
    """With the other's weights. The libraries' networks start and export them; ours train."""
    network.load_state_dict(other.state_dict())
    return network
