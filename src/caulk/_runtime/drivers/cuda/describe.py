"""Lists CUDA's devices, each with the target that it amounts to."""

from dataclasses import replace
from typing import Any

from cuda.bindings import driver as cu

from caulk._errors import DeviceError, UnsupportedError
from caulk._runtime.drivers.cuda import nvrtc
from caulk._runtime.drivers.cuda.calls import checked
from caulk._runtime.drivers.interface import DeviceInfo, c_text, format_pci_address
from caulk._target import cuda_target


def describe_devices() -> list[DeviceInfo]:
    try:
        checked(cu.cuInit(0))
    except (OSError, RuntimeError):
        raise DeviceError("NVIDIA's driver is not installed") from None
    driver = _driver_name()
    found: list[DeviceInfo] = []
    reasons = []
    for ordinal in range(checked(cu.cuDeviceGetCount())):
        device = checked(cu.cuDeviceGet(ordinal))
        name = c_text(checked(cu.cuDeviceGetName(256, device)))
        try:
            found.append(_describe(device, name, driver, len(found)))
        except UnsupportedError as error:
            reasons.append(f"{name}: {error.message}")
    if reasons and not found:
        raise DeviceError("; ".join(reasons))
    return found


def _driver_name() -> str:
    major, minor = divmod(checked(cu.cuDriverGetVersion()) // 10, 100)
    compiler_major, compiler_minor = nvrtc.version()
    if major < compiler_major:
        raise DeviceError(f"NVIDIA's driver runs CUDA {major}.{minor}, too old for NVRTC {compiler_major}")
    return f"CUDA {major}.{minor}, NVRTC {compiler_major}.{compiler_minor}"


def _describe(device: Any, name: str, driver: str, index: int) -> DeviceInfo:
    def attribute(suffix: str) -> int:
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{suffix}")
        return int(checked(cu.cuDeviceGetAttribute(which, device)))

    capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    architecture = cuda_target(capability)
    if not nvrtc.supports(capability):
        raise UnsupportedError(
            f"this NVRTC cannot compile for {architecture.name}; upgrade nvidia-cuda-nvrtc"
        )
    memory_bytes = int(checked(cu.cuDeviceTotalMem(device)))
    shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    limits = replace(architecture.limits, shared_bytes=shared_bytes, buffer_bytes=memory_bytes)
    domain, bus, slot = attribute("PCI_DOMAIN_ID"), attribute("PCI_BUS_ID"), attribute("PCI_DEVICE_ID")
    return DeviceInfo(
        backend="cuda",
        index=index,
        name=name,
        vendor="NVIDIA",
        kind="integrated" if attribute("INTEGRATED") else "gpu",
        pci_address=format_pci_address(domain, bus, slot, 0),
        driver=driver,
        memory_bytes=memory_bytes,
        _target=replace(
            architecture, name=name, limits=limits, _processors=attribute("MULTIPROCESSOR_COUNT")
        ),
        _handle=device,
    )
