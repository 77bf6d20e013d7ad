"""The device that torch works on, and its fastest exact matrix product."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def device() -> torch.device:
    """CUDA, else Apple MPS, else the CPU, unless CELLCLAIMS_DEVICE names one."""
    if named := os.environ.get("CELLCLAIMS_DEVICE"):
        return torch.device(named)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def empty_cache() -> None:
    """By the device's own call: torch.accelerator's raises on MPS before torch 2.13."""
    if device().type == "mps":
        torch.mps.empty_cache()
    elif device().type == "cuda":
        torch.cuda.empty_cache()


def attention_kernels() -> AbstractContextManager[object]:
    """All but cuDNN's, which plans for tens of milliseconds at each new length, and cells come in thousands."""
    if device().type != "cuda":
        return nullcontext()
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def half_precisions(on: torch.device) -> list[str]:
    """The 16-bit formats that the hardware multiplies natively, the more precise first."""
    if on.type == "cpu":
        return ["bf16"] if torch.cpu._is_avx512_bf16_supported() else []
    if on.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return ["fp16", "bf16"]
    return ["fp16"]


@cache
def _has_avx512() -> bool:
    return (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


def linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """inputs @ weight.T + bias, for the encoders.

    torch gives dense float32 products to MKL, which takes twice as long as oneDNN on AMD's CPUs with AVX-512.
    """
    is_large = inputs.numel() * len(weight) >= 1 << 22
    if inputs.is_cpu and inputs.dtype == torch.float32 and is_large and _has_avx512():
        return torch.nn.functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()
    return torch.nn.functional.linear(inputs, weight, bias)
