import os
import tempfile

import pytest
import support

import caulk as ck

support.expose_installed_drivers()
os.environ.setdefault("CAULK_DEBUG", "1")
os.environ.pop("CAULK_PROFILE", None)
if "CAULK_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="caulk-tests-")
    os.environ["CAULK_CACHE_DIR"] = _cache.name


def pytest_generate_tests(metafunc):
    if "spec" in metafunc.fixturenames:
        specs = support.SOFTWARE | support.gpu_specs()
        if "device" in metafunc.fixturenames:
            specs |= {"check": "check"}
        metafunc.parametrize("spec", specs.values(), ids=specs.keys(), indirect=True)


@pytest.fixture
def spec(request):
    """Each software driver, and each GPU that is present."""
    return support.require_device(request.param)


@pytest.fixture(params=[None, "minimal"], ids=["native", "minimal"])
def device(spec, request):
    """Each driver and the interpreter, as it is and with every optional feature hidden."""
    return ck.device(spec, request.param)


@pytest.fixture
def native(spec):
    """Each driver as it is."""
    return ck.device(spec)


@pytest.fixture
def any_device():
    """One driver, for tests of what does not depend on the driver."""
    return ck.device(support.require_device(next(iter(support.gpu_specs()), support.SOFTWARE["pocl"])))
