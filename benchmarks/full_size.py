"""Stable Diffusion 1.5's architecture with random weights, which cost what real ones do."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from transformers import (
    CLIPConfig,
    CLIPImageProcessorPil,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
)

from vct.files import BUNDLED


def networks() -> dict[str, Any]:
    text = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
    vision |= {"num_hidden_layers": 24, "patch_size": 14}
    return {
        "unet": UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
        "vae": AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            sample_size=512,
        ),
        "text_encoder": CLIPTextModel(CLIPTextConfig(**text)),
        "safety_checker": StableDiffusionSafetyChecker(
            CLIPConfig(vision_config=vision, projection_dim=768)
        ),
    }


def random_model(folder: Path) -> Path:
    """Write it once, in half precision as the hub has it: 2.7 GB."""
    if not (folder / "model_index.json").exists():
        torch.manual_seed(0)
        pipeline = StableDiffusionPipeline(
            **networks(),
            tokenizer=CLIPTokenizer.from_pretrained(
                BUNDLED / "mini/tokenizer", model_max_length=77
            ),
            scheduler=DDIMScheduler.from_pretrained(
                BUNDLED / "mini/scheduler", prediction_type="epsilon"
            ),
            feature_extractor=CLIPImageProcessorPil(),
        )
        pipeline.to(dtype=torch.float16).save_pretrained(folder, variant="fp16")
    return folder
