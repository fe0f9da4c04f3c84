"""torchvision's operators, beside plain PyTorch on the CPU. Without torchvision, the tests declare them."""

import importlib.util

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import caulk as ck

pytestmark = pytest.mark.usefixtures("caulk_device")
SCHEMAS = (
    "nms(Tensor boxes, Tensor scores, float limit) -> Tensor",
    "roi_align(Tensor x, Tensor regions, float scale, int h, int w, int samples, bool aligned) -> Tensor",
    "_roi_align_backward(Tensor gradient, Tensor regions, float scale, int h, int w, int n, int c,"
    " int height, int width, int samples, bool aligned) -> Tensor",
)


@pytest.fixture(scope="module")
def vision():
    if importlib.util.find_spec("torchvision"):
        importlib.import_module("torchvision")
    else:
        library = torch.library.Library("torchvision", "FRAGMENT")
        for schema in SCHEMAS:
            library.define(schema)
    yield torch.ops.torchvision  # the declarations last as long as the library


@pytest.mark.parametrize("count", [0, 150])
def test_suppression_keeps_what_a_greedy_loop_does(vision, count):
    corners, scores, kept = torch.rand(count, 2) * 20, torch.rand(count), []
    boxes = torch.cat([corners, corners + 2 + torch.rand(count, 2) * 6], 1)
    common = (boxes[:, None, 2:].minimum(boxes[:, 2:]) - corners[:, None].maximum(corners)).clamp(0).prod(2)
    areas = common.diagonal()
    for at in scores.argsort(descending=True).tolist():
        if (common[at] / (areas[at] + areas - common[at]))[kept].le(0.3).all():
            kept.append(at)
    assert vision.nms(boxes.to("caulk"), scores.to("caulk"), 0.3).tolist() == kept
    with pytest.raises(RuntimeError, match="4 numbers each"):
        vision.nms(boxes[:, :3].to("caulk"), scores.to("caulk"), 0.3)


def aligned(images, region, samples, shift):
    """Into 2 x 3 bins."""
    (left, top, right, bottom), places = region[1:] * 0.5 - shift, []
    for start, end, bins, size in ((top, bottom, 2, 7), (left, right, 3, 9)):
        extent = end - start if shift else (end - start).clamp(1)
        count = bins * (samples or int((extent / bins).ceil()))
        at = start + (torch.arange(count) + 0.5) * extent / count
        places.append((at / (size - 1) * 2 - 1).where((at >= -1) & (at <= size), torch.nan))
    grid = torch.stack(torch.meshgrid(places[::-1], indexing="xy"), -1)
    found = functional.grid_sample(
        images[int(region[0]), None], grid[None].nan_to_num(), "bilinear", "border", True
    )
    return functional.adaptive_avg_pool2d(found[0] * grid.isfinite().all(-1), (2, 3))


@pytest.mark.parametrize(("samples", "shift"), [(0, 0.5), (2, 0)])
def test_aligned_regions_are_means_of_samples(vision, samples, shift):
    images, weights = torch.randn(2, 3, 7, 9, requires_grad=True), torch.randn(3, 3, 2, 3)
    regions = torch.tensor([[1, 1.3, 2, 15, 11], [0, -7, -1, 25, 19], [1, 4, 4, 4.5, 5]])
    expected = torch.stack([aligned(images, each, samples, shift) for each in regions])
    regions, sampling = regions.to("caulk"), (samples, bool(shift))
    found = vision.roi_align(images.detach().to("caulk"), regions, 0.5, 2, 3, *sampling)
    gradient = vision._roi_align_backward(weights.to("caulk"), regions, 0.5, 2, 3, *images.shape, *sampling)
    assert_close(
        (found, gradient), (expected, *torch.autograd.grad(expected, images, weights)), check_device=False
    )
    with pytest.raises(ck.KernelError, match="out of range"):
        vision.roi_align(gradient[:1], regions, 0.5, 2, 3, *sampling).cpu()
