"""Where, and in what precision, torch computes."""

import warnings

import torch

from agnosia.errors import CudaStartError
from agnosia.model.cuda import announce_fallback
from agnosia.schemas.choices import Device
from agnosia.system.hardware import cores, has_nvidia_driver


def choose_device(wanted: Device) -> torch.device:
    torch.set_num_threads(min(cores(), torch.get_num_threads()))
    if wanted == "cuda" or (wanted == "auto" and has_nvidia_driver()):
        if not (cause := _why_cuda_fails()):
            return torch.device("cuda")
        if wanted == "cuda":
            raise CudaStartError(cause)
        announce_fallback(cause)
    return torch.device("cpu")


def _why_cuda_fails() -> str | None:
    """torch calls a GPU available even if it has no kernels for it, so run some."""
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return "torch finds no GPU. It needs its CUDA build, and NVIDIA driver 580 or newer."
        try:
            ones = torch.ones(1, 1, 4, 4, device="cuda")
            (torch.conv2d(ones, ones) @ ones[..., :1, :]).sum().item()
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            built_for = ", ".join(torch.cuda.get_arch_list())
            return f"torch cannot compute on this GPU ({cause}). It is built for {built_for}."
    return None


def precision(device: torch.device) -> torch.dtype:
    """Return the narrowest type that the hardware computes natively."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    dtype = precision(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
