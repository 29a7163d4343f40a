"""The Hugging Face Hub: why a download failed, and the small networks that see pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError

from vct.errors import VctError, cause
from vct.files import PathLike

PATIENCE_SECONDS = 5
FEATURES, WEIGHTS_FILE = "facebook/dinov2-small", "model.safetensors"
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
    """DINOv2-small's weights: in a folder, or from the hub."""
    if source is not None:
        if not (file := Path(source).expanduser() / WEIGHTS_FILE).is_file():
            raise VctError(f"{source} is not a folder of {FEATURES}: it has no {WEIGHTS_FILE}")
        return file
    return fetch_weights(FEATURES, FEATURES_ADVICE)


def fetch_weights(repo: str, advice: str) -> Path:
    """They are downloaded once, and then need no network."""
    if isinstance(cached := hub.try_to_load_from_cache(repo, WEIGHTS_FILE), str):
        return Path(cached)
    with downloading(repo, advice):
        hub.model_info(repo, timeout=PATIENCE_SECONDS)  # whose errors say why
        return Path(hub.hf_hub_download(repo, WEIGHTS_FILE))
