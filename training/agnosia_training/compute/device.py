"""Where, and in what precision, torch computes."""

import torch

from agnosia.errors import DeviceError
from agnosia.schemas.choices import Device
from agnosia.system.hardware import cores


def choose_device(wanted: Device) -> torch.device:
    torch.set_num_threads(min(cores(), torch.get_num_threads()))
    if wanted == "cuda" and not torch.cuda.is_available():
        raise DeviceError(
            "CUDA does not work: torch finds no GPU. Check `nvidia-smi` and that torch is a CUDA "
            "build, or use --device cpu."
        )
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def precision(device: torch.device) -> torch.dtype:
    """Return the narrowest type that the hardware computes natively."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    dtype = precision(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
