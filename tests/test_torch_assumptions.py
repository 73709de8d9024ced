"""What `hooks/torch_api.py` takes for granted about torch. `make compat` runs these on the oldest and newest."""

import copy
import importlib
import inspect
import sys
import threading
import weakref

import pytest
import torch
from support import forking

from gradwhy.hooks import compiling, error_words, readings, torch_api, values
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.saved import SavedTensors, length_of


@pytest.fixture
def patches():
    made = Patches()
    yield made
    made.undo()


def leaf():
    return torch.ones(3, requires_grad=True)


def in_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(action()))
    thread.start()
    thread.join()
    return results[0]


def test_sequence_numbers_count_the_nodes_of_each_thread():
    before = torch_api.next_number()
    assert torch_api.number_of(leaf().exp().grad_fn) == before == torch_api.next_number() - 1
    assert in_thread(torch_api.next_number) == 0


def test_nodes_show_what_tells_whether_they_can_spoil_a_gradient(patches):
    root, softmax = (4 * leaf()).sqrt(), torch.ones(2, 5, requires_grad=True).softmax(-1)
    saved = SavedTensors(patches)
    assert saved.held_by([root.grad_fn], ["result"])[0].tolist() == [2.0] * 3 and not saved.are_being_packed()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor + 1, lambda tensor: tensor - 1):
        assert saved.held_by([leaf().sqrt().grad_fn], ["result"]) == [None] and saved.are_being_packed()
    assert torch_api.saved_numbers(softmax.grad_fn) == {"dim": -1}
    assert torch_api.result_dtype_of(leaf().half().grad_fn) in (torch.float16, None)  # an older torch does not tell
    assert torch_api.saved_number(leaf().pow(0.5).grad_fn, "exponent") == 0.5
    assert (
        torch_api.axis_of(softmax.grad_fn),
        length_of(softmax.grad_fn, SavedTensors(patches)),
    ) == (-1, 5)


def test_anomaly_mode_is_known_by_its_error():
    with pytest.raises(RuntimeError) as caught, pytest.warns(UserWarning), torch.autograd.set_detect_anomaly(True):
        (0 * leaf()).sqrt().sum().backward()
    assert error_words.is_anomaly_error(caught.value)


def test_every_scheduler_sets_its_first_rate_through_one_method(monkeypatch):
    made = []
    monkeypatch.setattr(torch.optim.lr_scheduler.LRScheduler, torch_api.FIRST_RATE, lambda self: made.append(self))
    assert made == [torch.optim.lr_scheduler.LambdaLR(torch.optim.SGD([leaf()], lr=1), abs)]


def test_the_plateau_scheduler_calls_another_as_it_is_made(monkeypatch):
    made, cls = [], torch.optim.lr_scheduler.ReduceLROnPlateau
    real = getattr(cls, torch_api.PLATEAU_START)
    monkeypatch.setattr(
        cls, torch_api.PLATEAU_START, lambda self, **options: (made.append(self), real(self, **options))
    )
    assert made == [cls(torch.optim.SGD([leaf()], lr=1))]


def test_ddp_has_the_methods_by_which_it_is_recognised():
    assert {torch_api.REDUCER_START, "_run_ddp_forward"} <= vars(torch.nn.parallel.DistributedDataParallel).keys()


def test_operations_can_be_kept_from_a_profile():
    with torch.profiler.profile() as profile:
        assert torch_api.is_profiled()
        with torch_api.without_profiler():
            with torch_api.without_profiler():
                leaf().sin()
            leaf().tan()
        leaf().cos()
    assert {"aten::sin", "aten::tan", "aten::cos"} & {event.name for event in profile.events()} == {"aten::cos"}
    assert not torch_api.is_profiled()


def test_both_calls_end_in_one_engine_function_with_these_arguments(patches):
    calls = []

    def wrap(engine):
        return lambda *arguments, **options: calls.append((arguments[2:5], options)) or engine(*arguments, **options)

    torch_api.wrap_engine(patches, wrap)
    x = leaf()
    x.sum().backward(retain_graph=True)
    torch.autograd.grad(x.sum(), x, create_graph=True)
    assert calls[0][0] == (True, False, ()) and calls[0][1]["accumulate_grad"] is True
    assert calls[1][0][:2] == (True, True) and calls[1][0][2][0] is x and calls[1][1]["accumulate_grad"] is False


def test_node_hook_stamps_in_every_thread_and_stays_hidden(patches):
    hook = torch_api.CreationHook(patches, lambda: ["stamp"])
    hook.enable(True)
    try:
        assert not torch.is_anomaly_enabled()
        assert in_thread(lambda: leaf().exp()).grad_fn.metadata[torch_api.STAMP_KEY] == ["stamp"]
    finally:
        hook.enable(False)
    assert torch_api.STAMP_KEY not in leaf().exp().grad_fn.metadata


def test_saved_tensors_tell_freed_from_overwritten_from_absent(patches):
    saved = SavedTensors(patches)
    freed, written = leaf().exp(), leaf().exp()
    freed.sum().backward()
    node = written.grad_fn
    written.add_(1)
    assert [item.freed for item in saved.of(freed.grad_fn)] == [True]
    (item,) = saved.of(node)
    assert (item.freed, item.overwritten.shape, item.overwritten.version, item.overwritten.expected) == (
        False,
        (3,),
        1,
        0,
    )
    without_bias = torch.nn.functional.layer_norm(leaf(), (3,))
    assert not any(item.freed for item in saved.of(without_bias.grad_fn))


def test_saved_tensors_are_weighed_without_making_a_node(patches):
    layer, x = torch.nn.Linear(3, 3), leaf().expand(2, 3) + 1
    node = layer(x).grad_fn
    with torch.no_grad():
        layer.weight += 1
    before = torch_api.next_number()
    assert x.data_ptr() in [tensor.data_ptr() for tensor in SavedTensors(patches).stored_by(node)]
    assert torch_api.next_number() == before


def twice():
    y = leaf().exp().sum()
    y.backward()
    y.backward()


@pytest.mark.parametrize(
    ("kind", "action"),
    [
        ("freed", twice),
        ("overwritten", lambda: leaf().exp().add_(1).sum().backward()),
        ("no-graph", lambda: torch.ones(()).backward()),
        ("unreached", lambda: torch.autograd.grad(leaf().sum(), leaf())),
        ("unreached", lambda: torch.autograd.grad(leaf().sum(), torch.ones(1))),
        ("illegal-write", lambda: leaf().add_(1)),
        ("illegal-write", lambda: leaf()[0].add_(1)),
        ("illegal-write", lambda: leaf().exp().chunk(3)[0].add_(1)),
        ("several-values", lambda: leaf().exp().backward()),
        ("out-argument", lambda: torch.add(leaf(), 1, out=torch.ones(3))),
        ("detached-view", lambda: leaf()[:2].detach_()),
        ("exported", lambda: leaf().numpy()),
        ("inference", lambda: leaf() * torch.inference_mode()(torch.ones)(3)),
        ("deep-copied", lambda: copy.deepcopy(leaf().exp())),
        ("flag-set", lambda: leaf().exp().requires_grad_(False)),
        ("hooked", lambda: torch.ones(1).retain_grad()),
        ("no-derivative", lambda: (leaf() // 2).sum().backward()),
        ("refused", lambda: leaf().exp().backward(torch.ones(2))),
        ("out-of-memory", lambda: torch.empty(1 << 50)),
        (None, lambda: leaf() @ torch.ones(2)),
    ],
)
def test_errors_are_told_apart(kind, action):
    with pytest.raises(RuntimeError) as raised:
        action()
    assert error_words.crash_kind(raised.value) == kind


def test_update_hooks_see_every_optimizer(patches):
    seen = []
    torch_api.hook_updates(patches, lambda *_: seen.append("before"), lambda *_: seen.append("after"))
    torch.optim.SGD([leaf()]).step()
    assert seen == ["before", "after"]


def test_being_inside_a_pass_or_a_transform_is_known():
    seen, x = [], leaf()
    x.register_hook(lambda _: seen.append(torch_api.inside_backward()))
    x.sum().backward()
    torch.func.grad(lambda y: seen.append(torch_api.inside_transform()) or y.sum())(torch.ones(1))
    assert seen == [True, True] and not torch_api.inside_backward() and not torch_api.inside_transform()


def test_data_shares_the_address_but_not_the_version():
    x = leaf()
    x.data.add_(1)
    assert torch_api.version_of(x) == 0 and torch_api.address_of(x.data) in torch_api.storage_of(x)
    assert torch_api.address_of(x.to_sparse()) == 0


def test_looking_at_a_written_view_makes_no_node():
    base = leaf() * 2
    view = base[:2]
    base.add_(1)
    before = torch_api.next_number()
    assert torch_api.quiet_grad_fn(view) is base.grad_fn and torch_api.next_number() == before


def test_the_compiler_says_when_it_runs_and_leaves_hidden_frames_alone(tmp_path):
    done = forking.forked(tmp_path, compile_something)  # it leaves the compiler used, for good
    assert done.status == 0, done.err


def compile_something():
    seen = []

    def backend(graph, inputs):
        seen.append(compiling.is_compiling())
        return graph

    def hidden(x):
        return x.sin()

    compiling.hide(hidden.__code__)
    torch.compile(hidden, backend=backend)(torch.ones(1))
    assert seen == []
    traced = torch.compile(lambda x: x + compiling.is_traced(), backend=backend)(torch.zeros(1))
    assert (seen, traced.item(), compiling.is_compiling(), compiling.is_traced()) == ([True], 1, False, False)
    assert compiling.was_used()
    assert compiling.set_eval_frame(None) is None


def test_ddp_syncs_its_buffers_through_one_method():
    assert torch_api.SYNC_BUFFERS in vars(torch.nn.parallel.DistributedDataParallel)


def test_spawn_starts_each_worker_through_one_function():
    start = importlib.import_module("torch.multiprocessing.spawn")._wrap
    assert list(inspect.signature(start).parameters)[:3] == ["fn", "i", "args"]


def test_a_hook_can_close_an_edge_and_knows_its_node_without_using_a_handle_number():
    x = torch.zeros(2, requires_grad=True)
    loss, seen, hooks = x.exp().sum() + (x + 0).sqrt().sum(), [], torch_api.NodeHooks()
    before = torch.utils.hooks.RemovableHandle.next_id
    hooks.after(loss.grad_fn, lambda given, got: (seen.append(torch_api.current_node()), (given[0], None))[1])
    assert torch.autograd.grad(loss, x, retain_graph=True)[0].tolist() == [1, 1]
    assert seen == [loss.grad_fn] and torch.utils.hooks.RemovableHandle.next_id == before
    hooks.remove()
    assert torch.autograd.grad(loss, x)[0].isinf().all()


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean, lambda x: x.sum(0), lambda x: x.mean(1)])
def test_a_reduction_keeps_the_shape_of_its_input(reduce):
    assert torch_api.input_shape_of(reduce(torch.ones(2, 3, requires_grad=True)).grad_fn) == (2, 3)


def test_a_scaler_keeps_its_factor():
    scaler = torch.amp.GradScaler("cpu", 8.0)
    assert scaler.scale(torch.ones(())) == torch_api.scale_of(scaler) == 8


def test_a_zero_without_storage_is_known():
    assert torch_api.is_symbolic_zero(torch._efficientzerotensor(2)) and not torch_api.is_symbolic_zero(torch.zeros(2))


ASKS_FOR_THE_COMPILER = """
from gradwhy.hooks import compiling
torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1).zero_grad()
assert not compiling.was_asked_for()
compiled = torch.compile(torch.sin, backend=lambda *_: 1 / 0, fullgraph=True)
assert compiling.was_asked_for() and not compiling.compiles_autograd()
import torch._dynamo.compiled_autograd as autograd
with (getattr(autograd, "_enable", None) or autograd.enable)(lambda graph: graph):
    assert compiling.compiles_autograd()
compiling.switch_off()
assert compiled(torch.zeros(())) == 0
"""


def test_the_compiler_can_be_noticed_and_switched_off(project):
    done = project.write(ASKS_FOR_THE_COMPILER).python("train.py")
    assert done.status == 0, done.err


def test_a_python_number_that_a_node_has_saved_is_read_rightly():
    zero, infinite = ((number * leaf()).grad_fn._saved_other for number in (0.0, float("inf")))
    with values.unseen():
        assert values.is_zero(zero) and readings.is_finite(zero) and not readings.is_finite(infinite)


def test_a_node_can_be_called_for_its_slopes():
    assert (4 * leaf()).sqrt().grad_fn(torch.ones(3)).tolist() == [0.25] * 3
    assert torch.ops.aten.pow.Tensor_Scalar in torch_api.overloads_of("pow") and not torch_api.overloads_of("nothing")


def test_the_largest_values_come_in_one_tensor():
    tensors = [torch.tensor([0.0, -1e-30]), torch.zeros(2, 2, dtype=torch.bfloat16), torch.tensor(2j)]
    assert torch_api.norms_of(tensors, float("inf")).tolist() == pytest.approx([1e-30, 0, 2], rel=1e-6, abs=0)


def test_every_test_for_an_override_that_guards_the_fast_path_can_be_replaced():
    """They are looked up in `torch.overrides` at each call."""
    for layer in (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.nn.TransformerEncoder):
        source = inspect.getsource(layer.forward)
        assert source.count("has_torch_function(") == source.count("torch.overrides.has_torch_function(") == 1


def test_the_forward_of_a_custom_function_is_told_from_no_grad():
    class Asking(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * torch_api.inside_function())

    with torch.no_grad():
        assert Asking.apply(torch.ones(())) == 1 and not torch_api.inside_function()
    with torch.inference_mode():
        assert not torch_api.inside_function()


def test_a_storage_that_was_shrunk_away_is_still_shared():
    whole, other = torch.ones(4), torch.ones(4)
    part = whole[1:]
    assert not torch_api.is_emptied(part)
    whole.untyped_storage().resize_(0), other.untyped_storage().resize_(0)
    assert torch_api.is_emptied(part)
    assert (torch_api.share_storage(part, whole), torch_api.share_storage(part, other)) == (True, False)


def test_a_storage_takes_a_weak_reference_that_lasts_as_long_as_its_values():
    tensor = torch.ones(2)
    alias, storage = tensor.detach(), weakref.ref(tensor.untyped_storage())
    del tensor
    assert storage() is not None
    del alias
    assert storage() is None


def test_a_transform_wraps_the_tensor_that_has_the_graph():
    inputs, seen = torch.ones(2, 3, requires_grad=True).exp(), []
    torch.func.vmap(lambda row: seen.append(torch_api.unbatched(row)) or row)(inputs)
    assert seen[0].grad_fn is inputs.grad_fn


def test_an_optimizer_reads_each_gradient_in_the_frame_of_zero_grad():
    frames = []

    class Told(torch.nn.Parameter):
        grad = property(lambda _: frames.append(sys._getframe(1)))

    optimizer = torch.optim.SGD([Told(torch.ones(1))], 0.1)
    optimizer.zero_grad()
    assert frames[-1].f_code is torch_api.ZERO_GRAD and frames[-1].f_locals["self"] is optimizer


def test_only_what_a_hook_has_packed_is_left_unread():
    patches, unpacked, start = Patches(), [], torch.ones(2, requires_grad=True)
    saved = SavedTensors(patches)
    before = start.exp()
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: unpacked.append(1) or tensor):
        inside = start.exp()
    after = start.exp()
    patches.undo()
    counts = [len(list(saved.of(result.grad_fn))) for result in (before, inside, after)]
    assert (counts, unpacked) == ([1, 0, 1], [])


def test_a_loaders_iterator_tells_its_sampler_and_how_it_collates():
    loaders = [torch.utils.data.DataLoader(range(8), 4, collate_fn=collate) for collate in (None, list)]
    iterators = list(map(iter, loaders))
    assert all(isinstance(iterator, torch_api.LOADER_ITERATOR) for iterator in iterators)
    assert list(map(torch_api.sampler_of, iterators)) == [loader.batch_sampler for loader in loaders]
    assert list(map(torch_api.collates_by_default, iterators)) == [True, False]


def test_a_custom_function_tells_the_class_of_its_nodes():
    class Same(torch.autograd.Function):
        forward = staticmethod(lambda ctx, value: value.clone())

    assert type(Same.apply(torch.ones(2, requires_grad=True)).grad_fn) is torch_api.node_class_of(Same)


def test_reads_that_are_hidden_from_dispatch_modes_can_be_told():
    with values.unseen():
        assert torch_api.ignores_dispatch_modes()
    assert not torch_api.ignores_dispatch_modes()
