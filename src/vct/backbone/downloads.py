"""The Hugging Face Hub: why a download failed, and the one network that matching parts needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError

from vct.errors import VctError, cause
from vct.files import PathLike

PATIENCE_SECONDS = 5
FEATURES, FEATURES_FILE = "facebook/dinov2-small", "model.safetensors"
FEATURES_ADVICE = (
    "name a folder that has it with --features FOLDER, or use --model mini, which needs no download"
)


@contextmanager
def downloading(repo: str, advice: str) -> Iterator[None]:
    try:
        yield
    except VctError:
        raise
    except Exception as error:  # the hub's own errors, its HTTP client's, and the disk's
        reason = cause(error)
        if isinstance(error, HfHubHTTPError):
            reason = f"the hub answered {error.response.status_code} {error.response.reason_phrase}"
        raise VctError(f"cannot download {repo} ({reason}); {advice}") from error


def find_features(source: PathLike | None = None) -> Path:
    """DINOv2-small's weights: in a folder, or from the hub, where they are fetched once."""
    if source is not None:
        if not (file := Path(source).expanduser() / FEATURES_FILE).is_file():
            raise VctError(f"{source} is not a folder of {FEATURES}: it has no {FEATURES_FILE}")
        return file
    if isinstance(cached := hub.try_to_load_from_cache(FEATURES, FEATURES_FILE), str):
        return Path(cached)
    with downloading(FEATURES, FEATURES_ADVICE):
        hub.model_info(FEATURES, timeout=PATIENCE_SECONDS)  # whose errors say why
        return Path(hub.hf_hub_download(FEATURES, FEATURES_FILE))
