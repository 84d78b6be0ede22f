"""Load a pretrained timm model as a backbone."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from agnosia.errors import DataError
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.networks.backbones import (
    ConvolutionalBackbone,
    TimmBackbone,
    TransformerBackbone,
)

DEFAULT_BACKBONE = "tf_efficientnetv2_s.in21k"
SECOND_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"  # Better at shapes, worse at colours.
DEFAULT_SIZE = 224

_HUB_PREFIXES = ("hf-hub:", "hf_hub:")
_LONGEST_TIMEOUT_SECONDS = (2**31 - 1) // 1000  # 24 days: poll takes milliseconds in 32 bits.


def load_backbone(name: str, rule: InputRule) -> TimmBackbone:
    """Load a timm or hf-hub: name, a folder in timm's layout, or a file named after its model."""
    model = _create(name, rule.size).eval()
    try:
        with torch.no_grad():
            shape = model.forward_features(torch.zeros(1, 3, rule.size, rule.size)).shape
    except (RuntimeError, AssertionError) as error:
        raise DataError(f"{name} cannot take {rule.size} pixels: {error}") from error
    convolutional = len(shape) == 4 and shape[1] == model.num_features
    return (ConvolutionalBackbone if convolutional else TransformerBackbone)(model, rule)


def _create(name: str, size: int) -> Any:
    import timm  # Slow to import, and networks from scratch do without it.

    path = Path(name)
    settings: dict[str, Any] = {"pretrained": True, "num_classes": 0}
    if path.is_file() and timm.is_model(path.stem):
        name, settings["pretrained_cfg_overlay"] = path.stem, {"file": name, "custom_load": False}
    elif (folder := path.parent if path.is_file() else path).joinpath("config.json").is_file():
        name = f"local-dir:{folder}"
    elif timm.is_model(name) or name.startswith(_HUB_PREFIXES):
        _limit_hub_timeouts()
        _report_download(name)
    else:
        raise DataError(
            f"{name!r} is not a backbone. Give `small`, a timm name such as {DEFAULT_BACKBONE}, "
            "hf-hub:OWNER/MODEL, a weights file named after its timm model, or a folder with "
            "timm's config.json."
        )
    try:
        model: Any = timm.create_model(name, **settings)
        config = model.pretrained_cfg
        if config.get("fixed_input_size") and config["input_size"][-1] != size:
            model = timm.create_model(name, img_size=size, **settings)
    except Exception as error:  # The hub, safetensors and torch each raise their own types.
        raise DataError(
            f"The weights of {name} cannot be loaded: {str(error).strip().splitlines()[0]} "
            "Without a network, give --backbone a local file."
        ) from error
    return model


def _limit_hub_timeouts() -> None:
    """People set a huge timeout to mean none, and the hub's client then fails to connect."""
    from huggingface_hub import constants

    for setting in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, setting, min(getattr(constants, setting), _LONGEST_TIMEOUT_SECONDS))


def _report_download(name: str) -> None:
    """Say that a download begins, and let its retries through. The hub's client draws the bar."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    for handler in logging.getLogger("huggingface_hub").handlers:
        handler.addFilter(_is_about_a_failure)
    with suppress(RuntimeError, ValueError):  # Loading it will say what is wrong with the name.
        on_hub = name.partition(":")[2] or timm.get_pretrained_cfg_value(name, "hf_hub_id") or ""
        repository, _, revision = on_hub.partition("@")
        files = "model.safetensors", "pytorch_model.bin", "open_clip_model.safetensors"
        cached = (try_to_load_from_cache(repository, f, revision=revision or None) for f in files)
        if repository and not any(isinstance(path, str) for path in cached):
            Reporter().say(
                f"Downloading {repository} from the Hugging Face hub. This is done once."
            )


def _is_about_a_failure(record: logging.LogRecord) -> bool:
    """The hub's other warnings are advice for its own users, such as to get a token."""
    failure = re.search(r"thrown while|Retry|Error while downloading", record.getMessage())
    return record.levelno >= logging.ERROR or bool(failure)
