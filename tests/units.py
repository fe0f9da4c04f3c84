"""A fixture with a device for each way of feeding and multiplying tiles."""

from dataclasses import replace

import nvidia_model
import pytest
import support

import caulk as ck
from caulk._runtime.array.device import Device

ARCHITECTURES = ("sm_75", "sm_80", "sm_90a")


@pytest.fixture(params=["check", "cooperative", *ARCHITECTURES, *support.gpu_specs()])
def unit(request, monkeypatch):
    if request.param in ARCHITECTURES:
        return nvidia_model.modelled(monkeypatch, request.param)
    if request.param != "cooperative":
        return ck.device(request.param)
    lavapipe = ck.device(support.require_device(support.SOFTWARE["lavapipe"]))
    return Device(lavapipe, lavapipe._queue, replace(lavapipe.target, schedule="large"), None)
