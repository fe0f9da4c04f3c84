"""`torch.compile(backend="caulk")`, against PyTorch's CPU."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def plans(monkeypatch):
    """The launches in each plan that a compiled graph makes."""
    from caulk._torch import stages

    torch.compiler.reset()
    made, runner = [], stages.Runner

    def counting(program, *rest):
        made.append(program.start.__self__.launches)
        return runner(program, *rest)

    monkeypatch.setattr(stages, "Runner", counting)
    return made


def compiled(function, **options):
    return torch.compile(function, backend="caulk", fullgraph=True, **options)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.attention, self.norm, self.head = nn.MultiheadAttention(8, 2), nn.LayerNorm(8), nn.Linear(8, 5)

    def forward(self, images):
        tokens = self.stem(images).flatten(2).permute(2, 0, 1)
        tokens = self.norm(tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0])
        return self.head(functional.gelu(tokens).mean(0))


@pytest.mark.parametrize("place", ["caulk", "cpu"])
def test_training_changes_the_weights_and_the_statistics_as_on_the_cpu(caulk_device, plans, place):
    theirs, images, labels = Mixed(), torch.randn(4, 3, 9, 9), torch.randint(5, (4,))
    ours = copy.deepcopy(theirs).to(place)
    for model, run, where in ((theirs, theirs, "cpu"), (ours, compiled(ours), place)):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            functional.cross_entropy(run(images.to(where)), labels.to(where)).backward()
            optimiser.step()
    assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)
    assert len(plans) == 2
    assert all(each.grad.stride() == each.stride() for each in ours.parameters())


def test_a_chain_is_one_launch_and_a_repeated_value_is_made_once(caulk_device, plans):
    def chain(x, weights):
        return torch.softmax(x.tanh() * 2 + 1, -1), (x.half() @ weights, x.half() @ weights.T)

    x, weights = torch.randn(6, 32), torch.randn(32, 32).half()
    found = compiled(chain)(x.to("caulk"), weights.to("caulk"))
    assert_close(found, chain(x, weights), check_device=False, atol=1e-2, rtol=1e-3)
    assert len(plans) == 1 and plans[0] <= 4


def test_repeats_stay_apart_if_they_are_returned_or_random(caulk_device):
    def repeating(x):
        return (
            x.sin()[1:],
            x.sin().t(),
            x.sin().sum(),
            torch.rand_like(x) - torch.rand_like(x),
            x * 0.0,
            -(x * -0.0),
        )

    x = torch.rand(3, 4) + 1
    first, second, total, noise, *zeros = compiled(repeating)(x.to("caulk"))
    first.zero_()
    assert_close((second.cpu(), total.cpu()), (x.sin().t(), x.sin().sum()))
    assert noise.any()
    assert not any(each.signbit().any() for each in zeros)


def test_cross_entropy_saves_no_log_probabilities(caulk_device):
    def loss(logits, labels):
        return functional.cross_entropy(logits.float(), labels)

    theirs, labels, saved = (
        torch.randn(5, 101).bfloat16().requires_grad_(),
        torch.tensor([3, -100, 100, 0, 7]),
        [],
    )
    ours = theirs.detach().to("caulk").requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = compiled(loss)(ours, labels.to("caulk"))
    found.backward()
    (expected := loss(theirs, labels)).backward()
    assert_close((found, ours.grad), (expected, theirs.grad), check_device=False)
    assert [each.dtype for each in saved if each.numel() > 100] == [torch.bfloat16]


def test_an_optimiser_is_replayed_though_its_step_size_changes(caulk_device, monkeypatch):
    from caulk._runtime.plans.plan import _Step

    found, starts = [], [torch.randn(size) for size in range(1, 19)]
    for place in ("cpu", "caulk"):
        weights = [each.to(place, copy=True).requires_grad_() for each in starts]
        optimiser = torch.optim.AdamW(weights, 0.1)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.7)
        for step in range(7):
            for each in weights:
                each.grad = None
            for each in weights:
                each.grad = each.detach() * step
            with monkeypatch.context() as patch:
                if step == 6:
                    patch.setattr(_Step, "start", property(pytest.fail), raising=False)
                    patch.setattr(_Step, "bound", property(pytest.fail))
                optimiser.step()
            schedule.step()
        found.append(weights)
    assert_close(*found, check_device=False)


def test_a_length_is_traced_only_once_it_recurs(caulk_device, plans):
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x, is_causal=True).view(x.shape[0], -1) + 1

    fast = compiled(attend, dynamic=True)
    for length, traced in ((5, 1), (6, 1), (7, 1), (9, 1), (9, 2), (5, 2), (7, 2), (6, 2), (7, 2), (7, 3)):
        x = torch.randn(2, 1, length, 8)
        with torch.compiler.set_stance("default" if length == 5 else "fail_on_recompile"):
            assert_close(fast(x.to("caulk")).cpu(), attend(x))
        assert len(plans) == traced


@pytest.mark.parametrize("place", ["caulk", "cpu"])
def test_writes_views_and_strides_are_as_in_eager_mode(caulk_device, place):
    def change(x, y):
        x[1:, ::2].mul_(y[:1, ::2])
        doubled = (x + y).T * 2
        return x.T, doubled, doubled[1], y.expand(2, 4, 6) + 0, x.new_zeros(0, 3), 7

    x, y = torch.randn(9, 6), torch.randn(6, 4).T
    ours = x.clone().to(place)
    found, expected = compiled(change)(ours[3:7], y.to(place)), change(x[3:7], y)
    assert_close((ours, *found), (x, *expected), check_device=False, check_stride=True)
    found[0].zero_()
    assert not ours[3:7].any() and ours[:3].all()


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_over_a_whole_value_do_not_split_a_graph(caulk_device, plans, dynamic):
    """Pooling to one pixel restrides a tensor whose channels are last, and so does its gradient."""

    def pooled(x):
        windows = (x * 2).as_strided((3, 2), (5, 3), 1)
        return functional.adaptive_avg_pool2d(x.sin(), 1).flatten(1).square().sum() + windows.square().sum()

    theirs = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    ours = theirs.detach().to("caulk").requires_grad_()
    (found := compiled(pooled, dynamic=dynamic)(ours)).backward()
    (expected := pooled(theirs)).backward()
    assert_close((found, ours.grad), (expected, theirs.grad), check_device=False)
    assert len(plans) == 2


def test_what_depends_on_values_or_strides_runs_between_plans(caulk_device, plans):
    def select(x):
        kept = (x * 2)[x > 0].exp()
        return kept.sum() + (x + 1)[1:].as_strided((2, 2), (1, 3), 2)

    x = torch.randn(3, 4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(compiled(select)(x.to("caulk")).cpu(), select(x))
    assert len(plans) > 1


@pytest.mark.parametrize("place", ["caulk", "cpu"])
def test_a_missing_operator_is_refused_unless_the_cpu_may_do_it(caulk_device, monkeypatch, place):
    def share(x):
        return torch.igamma(x * 2, x) + 1

    x = torch.rand(3, 3)
    with pytest.raises(NotImplementedError, match="igamma"):
        compiled(share)(x.to(place))
    monkeypatch.setenv("CAULK_TORCH_FALLBACK", "1")
    monkeypatch.setattr("caulk._torch.fallback._announced", set())
    with pytest.warns(RuntimeWarning, match="igamma") as warnings:
        assert_close(compiled(share)(x.to(place)).cpu(), share(x))
    assert len(warnings) == 1


def test_dropout_differs_at_each_call_repeats_with_the_seed_and_agrees_with_its_gradient(caulk_device):
    fast, x = (
        compiled(lambda x: functional.dropout(x, 0.25)),
        torch.ones(4000, device="caulk").requires_grad_(),
    )
    torch.manual_seed(3)
    first, second = fast(x), fast(x)
    torch.manual_seed(3)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean().item() - 0.25) < 0.03
    assert_close(torch.autograd.grad(second.sum(), x)[0], second)


def test_a_checkpoint_draws_the_same_dropout_again(caulk_device):
    def block(x):
        return functional.dropout(x, 0.5) ** 2

    x = torch.ones(400, device="caulk").requires_grad_()
    found = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    assert set(found.tolist()) == {0, 4}
    assert_close(torch.autograd.grad(found.sum(), x)[0], 2 * found)


def test_a_float_that_changes_is_not_compiled_in(caulk_device):
    fast, x = compiled(lambda x, rate: x * rate + 1), torch.randn(5)
    for rate in (0.5, 0.25, 3.0, -1.5):
        assert_close(fast(x.to("caulk"), rate).cpu(), x * rate + 1)


def test_the_back_end_needs_no_import_and_adds_no_device(script):
    script("""
        import sys
        assert "torch" not in sys.modules
        import torch
        assert torch.compile(lambda x: x * x + 1, backend="caulk")(torch.arange(3)).tolist() == [1, 2, 5]
        assert not hasattr(torch, "caulk")
    """)
