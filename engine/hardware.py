"""The device that torch works on, and the fastest kernels there. Importing this imports torch."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

FEWEST_MULTIPLICATIONS_FOR_ONEDNN = 1 << 22


def choose_device() -> torch.device:
    """Chooses the device that CELLCLAIMS_DEVICE names, or else CUDA, Apple's MPS or the CPU."""
    requested = os.environ.get("CELLCLAIMS_DEVICE")
    if requested:
        return torch.device(requested)
    if torch.cuda.is_available():
        return torch.device("cuda")
    if torch.backends.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def empty_cache() -> None:
    """Releases the GPU memory that torch holds but does not use.

    Each device's own function is called, as torch.accelerator's raises on MPS before torch 2.13.
    """
    if choose_device().type == "mps":
        torch.mps.empty_cache()
    elif choose_device().type == "cuda":
        torch.cuda.empty_cache()


def restrict_attention_kernels() -> AbstractContextManager[object]:
    """Gives a context in which attention may use any kernel but cuDNN's.

    cuDNN plans for tens of milliseconds at each new sequence length, and cells come in thousands
    of lengths.
    """
    if choose_device().type != "cuda":
        return nullcontext()
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(backends)


def list_half_precisions(on_device: torch.device) -> list[str]:
    """Lists the 16-bit formats that the hardware multiplies natively, the more precise first."""
    if on_device.type == "cpu":
        return ["bf16"] if torch.cpu._is_avx512_bf16_supported() else []
    if on_device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return ["fp16", "bf16"]
    return ["fp16"]


def apply_linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """Computes inputs @ weight.T + bias, by the fastest exact product.

    torch gives dense float32 products to MKL, which takes twice as long as oneDNN on AMD's CPUs
    with AVX-512. So large ones are sent to oneDNN, which torch calls mkldnn.
    """
    is_large = inputs.numel() * len(weight) >= FEWEST_MULTIPLICATIONS_FOR_ONEDNN
    if inputs.is_cpu and inputs.dtype == torch.float32 and is_large and _has_avx512():
        return torch.nn.functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()
    return torch.nn.functional.linear(inputs, weight, bias)


@cache
def _has_avx512() -> bool:
    """Says whether torch has oneDNN, and the CPU has the AVX-512 instructions for it to use."""
    if not torch.backends.mkldnn.is_available():
        return False
    return torch.backends.cpu.get_cpu_capability() == "AVX512"
