"""NVIDIA's compiler accepts the kernels. It needs no GPU and no driver."""

import pytest

from nept_gam.backends.cuda_kernels import NAMES, SOURCE
from tests.backends import emulator

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


def compile_for(source, architecture):
    """The binary, or None, and the compiler's log."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log, binary = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]), None
    nvrtc.nvrtcGetProgramLog(program, log)
    if status == nvrtc.nvrtcResult.NVRTC_SUCCESS:
        binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
    nvrtc.nvrtcDestroyProgram(program)
    return binary, log.rstrip(b"\0").decode()


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_every_kernel_compiles_without_a_warning(architecture):
    binary, log = compile_for(SOURCE, architecture)
    assert log == ""
    assert set(NAMES) == set(emulator.signatures(SOURCE))
    for name in NAMES:
        assert f".text.{name}\0".encode() in binary


def test_a_mistake_would_be_reported():
    binary, log = compile_for(SOURCE.replace("atomicAdd", "atomicAd"), "sm_90")
    assert binary is None
    assert "atomicAd" in log
