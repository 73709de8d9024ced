"""Each row of the table of operations, against real torch."""

import inspect
import operator

import pytest
import torch
from torch import nn
from torch.nn import functional

from gradwhy import operations
from gradwhy.operations import LAYERS, OPERATIONS, Gives, Saves, Trait, Weights

pytestmark = pytest.mark.filterwarnings("ignore")


def live(*shape):
    """Values between 0.1 and 0.9 with a graph that saves nothing, and that may be overwritten."""
    generator = torch.Generator().manual_seed(len(shape))
    return (0.1 + 0.8 * torch.rand(shape, generator=generator)).requires_grad_().clone()


def named(name):
    """The function or class of this name, or the method as a function of its receiver."""
    for owner in (functional, torch, torch.linalg, torch.autograd):
        if not hasattr(torch.Tensor, name) and hasattr(owner, name):
            return getattr(owner, name)
    return lambda x, *rest: attribute(*rest) if callable(attribute := getattr(x, name)) else attribute


def each(names, value):
    return dict.fromkeys(names.split(), value)


ROWS, MASK = torch.tensor([0, 1, 2]), torch.eye(3, dtype=torch.bool)
# The shape of the first operand, where it is not (3, 3).
SHAPES = each("item __float__", ()) | each("dot outer margin_ranking_loss", (3,)) | each("squeeze", (1, 3))
SHAPES |= each("bmm conv1d max_pool1d avg_pool1d interpolate scaled_dot_product_attention", (3, 3, 3))
SHAPES |= each("conv2d max_pool2d avg_pool2d adaptive_avg_pool2d dropout2d grid_sample", (3, 3, 3, 3))
SHAPES |= each("conv_transpose1d baddbmm adaptive_avg_pool1d instance_norm", (3, 3, 3)) | each("glu", (3, 4))
SHAPES |= each("conv_transpose2d adaptive_max_pool2d", (3, 3, 3, 3)) | each("pixel_shuffle", (1, 4, 3, 3))
SHAPES |= each("conv3d", (3, 3, 3, 3, 3))
# The other arguments, from `y`, a second operand of the same shape.
ARGUMENTS = each(
    "add sub rsub mul div matmul mm bmm dot linear outer maximum minimum atan2 cdist cosine_similarity conv1d conv2d "
    "conv3d pairwise_distance view_as expand_as reshape_as type_as copy_ gt ge lt le eq ne mse_loss l1_loss kl_div "
    "logaddexp dist multiply divide true_divide kron conv_transpose1d conv_transpose2d tensordot "
    "smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits",
    lambda y: [y],
)
ARGUMENTS |= each(
    "addmm baddbmm addcmul addcdiv scaled_dot_product_attention triplet_margin_loss", lambda y: [y, y + 1]
)
ARGUMENTS |= each(
    "unsqueeze cumsum cumprod softmin softmax log_softmax logsumexp roll max min __getitem__ fill_", lambda y: [0]
)
ARGUMENTS |= each("pow split chunk topk multinomial full_like randint_like adaptive_avg_pool2d", lambda y: [2])
ARGUMENTS |= each("max_pool1d max_pool2d avg_pool1d avg_pool2d interpolate", lambda y: [2])
ARGUMENTS |= each("repeat_interleave tile adaptive_avg_pool1d adaptive_max_pool2d pixel_shuffle", lambda y: [2])
ARGUMENTS |= each("scatter scatter_add", lambda y: [0, ROWS[None], y])
ARGUMENTS |= each("clamp clip clamp_min clamp_max", lambda y: [0.5]) | each("view reshape", lambda y: [9])
ARGUMENTS |= each("transpose permute movedim swapaxes select __setitem__", lambda y: [1, 0])
ARGUMENTS |= each("new_zeros new_ones new_empty layer_norm", lambda y: [(3,)]) | each("flip", lambda y: [(0,)])
ARGUMENTS |= each("expand repeat", lambda y: [2, 3, 3]) | each("cross_entropy nll_loss", lambda y: [ROWS])
ARGUMENTS |= each("to type", lambda y: [torch.float64]) | each("masked_select", lambda y: [MASK])
ARGUMENTS |= {
    "narrow": lambda y: [0, 0, 2],
    "unflatten": lambda y: [0, (1, 3)],
    "pad": lambda y: [(1, 1)],
    "mv": lambda y: [y[0]],
    "where": lambda y: [MASK, y],
    "gather": lambda y: [0, ROWS[None]],
    "index_select": lambda y: [0, ROWS],
    "masked_fill": lambda y: [MASK, 0],
    "lerp": lambda y: [y, y],
    "cross": lambda y: [y, 0],
    "grid_sample": lambda y: [y[..., :2]],
    "new_full": lambda y: [(3,), 1],
    "index_add": lambda y: [0, ROWS, y],
    "group_norm": lambda y: [1],
    "batch_norm": lambda y: [None, None, None, None, True],
    "rename_": lambda y: [None],
}
ARGUMENTS |= each("cosine_embedding_loss margin_ranking_loss", lambda y: [y, torch.ones(3)])
# Calls in which the operand does not come first.
CALLS = {name: lambda x, y, name=name: named(name)([x, y]) for name in operations.giving(Gives.JOINED)}
CALLS |= {
    name: lambda x, y, name=name: named(name)(3) for name in "zeros ones empty rand randn randperm arange eye".split()
}
CALLS |= {
    name: lambda x, y, name=name: named(name)(x.long().tolist())
    for name in ("Tensor", "FloatTensor", "DoubleTensor", "LongTensor")
}
CALLS |= {
    "einsum": lambda x, y: torch.einsum("ij,jk", x, y),
    "embedding": lambda x, y: functional.embedding(ROWS, x),
    "numpy": lambda x, y: x.numpy(force=True),
    "from_numpy": lambda x, y: torch.from_numpy(x.numpy(force=True)),
    "new_tensor": lambda x, y: y.new_tensor(x),
    "sample": lambda x, y: torch.distributions.Normal(x, 1).sample(),
    "full": lambda x, y: torch.full((3,), 1.0),
    "randint": lambda x, y: torch.randint(3, (3,)),
    "linspace": lambda x, y: torch.linspace(0, 1, 3),
    "one_hot": lambda x, y: functional.one_hot(ROWS),
    "__setitem__": lambda x, y: x.__setitem__(1, 0) or x,
}


def apply(name, x=None, y=None):
    """The result of an operation, and the two operands that it was offered."""
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if name == "rename_" and not hasattr(torch.Tensor, name):
        pytest.skip("this torch has no named tensors")
    shape = SHAPES.get(name, (3, 3))
    x, y = live(*shape) if x is None else x, live(*shape) / 2 if y is None else y
    y = y.detach().requires_grad_().clone() if y.requires_grad else y
    result = CALLS[name](x, y) if name in CALLS else named(name)(x, *ARGUMENTS.get(name, lambda y: [])(y))
    return result, x, y


def backward_fails(result, words):
    tensor = result if isinstance(result, torch.Tensor) else result[0]
    try:
        tensor.backward(torch.ones_like(tensor))
    except RuntimeError as error:
        assert words in str(error)
        return True
    return False


def is_freed_by_a_pass(result):
    return not backward_fails(result, "") and backward_fails(result, "a second time")


def is_needed(result, tensor):
    torch.autograd.graph.increment_version(tensor)
    return backward_fails(result, "modified by an inplace operation")


def shares_values(first, second):
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def has_graph(value):
    return isinstance(value, torch.Tensor) and value.grad_fn is not None


def is_plain(value):
    return isinstance(value, torch.Tensor) and not value.requires_grad


def slopes(result, x):
    return set(torch.autograd.grad(result.sum(), x, retain_graph=True)[0].flatten().tolist())


def ignores_values(name, result):
    return result == apply(name, live(3, 3) + 5)[0]


GIVES = {
    Gives.VIEW: lambda name, r, x, y: has_graph(r) and shares_values(r, x),
    Gives.SUM: lambda name, r, x, y: r.shape == x.shape and {*slopes(r, x), *slopes(r, y)} <= {1, -1},
    Gives.JOINED: lambda name, r, x, y: r.numel() == 18 and slopes(r, x) == slopes(r, y) == {1},
    Gives.SCALED: lambda name, r, x, y: len(slopes(r, x)) == 1,
    Gives.CONVERTED: lambda name, r, x, y: has_graph(r) and torch.allclose(r.cpu().float(), x, atol=0.01),
    Gives.COMPUTED: lambda name, r, x, y: has_graph(r) and bool(slopes(r, x)),
    Gives.LOSS: lambda name, r, x, y: r.shape == () and bool(slopes(r, x)),
    Gives.PIECES: lambda name, r, x, y: len(r) > 1 and all(has_graph(p) and shares_values(p, x) for p in r),
    Gives.WITH_INDICES: lambda name, r, x, y: has_graph(r[0]) and is_plain(r[1]),
    Gives.OVERWRITTEN: lambda name, r, x, y: r is x and x._version > 0 and not hasattr(x, name[:-1]),
    Gives.DETACHED: lambda name, r, x, y: is_plain(r) and shares_values(r, x) and x._version == 0,
    Gives.NUMBERS: lambda name, r, x, y: not isinstance(r, torch.Tensor) and torch.equal(torch.tensor(r), x),
    Gives.COPY: lambda name, r, x, y: is_plain(r) and r.shape == x.shape,
    Gives.DISCRETE: lambda name, r, x, y: is_plain(r) and (name == "sample" or not r.is_floating_point()),
    Gives.CHECK: lambda name, r, x, y: is_plain(r) and not r.is_floating_point(),
    Gives.FACT: lambda name, r, x, y: not isinstance(r, torch.Tensor) and ignores_values(name, r),
    Gives.FRESH: lambda name, r, x, y: is_plain(r),
    Gives.FRESH_LIKE: lambda name, r, x, y: is_plain(r) and apply(name, x.double())[0].dtype == torch.float64,
    Gives.FLAGGED: lambda name, r, x, y: r is x and x._version == 0,
}


def needs_each_operand(name):
    (first, x, _), (second, _, y) = apply(name), apply(name)
    return is_needed(first, x) and is_needed(second, y)


def needs_a_constant_operand(name):
    """Each of two operands, even where only the other has a graph, and where only it has."""
    shape = SHAPES.get(name, (3, 3))
    results = [(apply(name, y=live(*shape).detach() / 2), at) for at in (1, 2)]
    results += [(apply(name, x=live(*shape).detach()), at) for at in (1, 2)]
    return all(is_needed(found[0], found[at]) for found, at in results)


SAVES = {
    Saves.NOTHING: lambda name, r, x, y: not has_graph(r[0] if type(r) is tuple else r) or not is_freed_by_a_pass(r),
    Saves.RESULT: lambda name, r, x, y: is_needed(r, r),
    Saves.INPUT: lambda name, r, x, y: is_needed(r, x),
    Saves.OPERANDS: lambda name, r, x, y: needs_each_operand(name),
    Saves.EACH: lambda name, r, x, y: needs_each_operand(name) and needs_a_constant_operand(name),
    Saves.SOMETHING: lambda name, r, x, y: is_freed_by_a_pass(r),
}


def is_linear(name, result, x, y):
    return torch.allclose(apply(name, 2 * x, y)[0], 2 * result)


def is_spelled_by_operator(name, result, x, y):
    spelling = {"rsub": lambda a, b: b - a, "div": operator.truediv, "mm": operator.matmul, "pow": lambda a, b: a**2}
    return torch.equal((spelling.get(name) or getattr(operator, name))(x, y), result)


def is_called_by_adam_or_sgd(name, *_):
    return any(f".{name}_(" in inspect.getsource(inspect.getmodule(o)) for o in (torch.optim.Adam, torch.optim.SGD))


def is_a_statistic(name, *_):
    result = torch.as_tensor(named(name)(live(1)))
    return result.dtype == torch.bool or result.shape == ()


def is_elementwise(name, result, x, y):
    (slope,) = torch.autograd.grad(result[0, 0], x)
    return result.shape == x.shape and not slope.flatten()[1:].any()


def can_be_strided(name, *_):
    others = {"narrow": [1, 0, 2], "expand_as": [live(2, 3, 3)]}.get(name)
    return not (named(name)(live(3, 3), *others) if others else apply(name)[0]).is_contiguous()


TRAITS = {
    Trait.ELEMENTWISE: is_elementwise,
    Trait.FLAT: lambda name, r, x, y: slopes(r, x) == {0},
    Trait.STRIDING: can_be_strided,
    Trait.LINEAR: is_linear,
    Trait.REDUCES: lambda name, r, x, y: r.shape == (),
    Trait.OPERATOR: is_spelled_by_operator,
    Trait.COMPARISON: is_spelled_by_operator,
    Trait.STATISTIC: is_a_statistic,
    Trait.RECEIVER_ONLY: lambda name, r, x, y: torch.autograd.grad(r.sum(), y, allow_unused=True) == (None,),
    Trait.LITERAL: lambda name, r, x, y: is_plain(named(name)(*[x] * hasattr(x, name), [1])),
    Trait.INTEGER: lambda name, r, x, y: r.dtype == torch.int64,
    Trait.IN_CHAINS: lambda name, r, x, y: has_graph(r) and torch.equal(r, x),
    Trait.IN_OPTIMIZERS: is_called_by_adam_or_sgd,
    Trait.OF_DISTRIBUTIONS: lambda name, r, x, y: hasattr(torch.distributions.Normal, name) and not hasattr(x, name),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_does_what_its_row_says(name):
    row = OPERATIONS[name]
    assert GIVES[row.gives](name, *apply(name)), row.gives
    if row.saves is not Saves.VARIES:
        assert SAVES[row.saves](name, *apply(name)), row.saves
    for trait in row.traits:
        assert TRAITS[trait](name, *apply(name)), trait
    if row.node:
        assert type(apply(name)[0].grad_fn).__name__.startswith(row.node)


@pytest.mark.parametrize(
    ("name", "probe"),
    [
        ("clone", GIVES[Gives.VIEW]),
        ("mul", GIVES[Gives.SUM]),
        ("exp", SAVES[Saves.NOTHING]),
        ("sin", SAVES[Saves.RESULT]),
        ("exp", SAVES[Saves.INPUT]),
        ("add", SAVES[Saves.OPERANDS]),
        ("add", SAVES[Saves.SOMETHING]),
        ("exp", TRAITS[Trait.LINEAR]),
    ],
)
def test_the_probes_reject_a_wrong_row(name, probe):
    assert not probe(name, *apply(name))


def test_only_rows_have_traits():
    assert set().union(*map(operations.having, Trait)) <= OPERATIONS.keys()


def test_every_row_that_a_rule_finds_by_its_node_names_one():
    traits = (Trait.LINEAR, Trait.REDUCES, Trait.OPERATOR)
    wanted = operations.giving(Gives.SUM).union(*map(operations.having, traits))
    assert [name for name in wanted if not OPERATIONS[name].node] == []


@pytest.mark.parametrize("name", operations.IN_PLACE_OPERATORS)
def test_an_augmented_assignment_writes(name):
    x = torch.ones(2) if name == "__itruediv__" else torch.ones(2, dtype=torch.long)
    assert getattr(x, name)(1) is x and x._version == 1


@pytest.mark.parametrize("rows", [0, ROWS[:1]], ids=["slice", "index"])
def test_the_nodes_of_a_write_to_items(rows):
    table = torch.zeros(3, 3)
    table[rows] = live(3)
    assert type(table.grad_fn).__name__.startswith(operations.ITEM_WRITE_NODES)


@pytest.mark.parametrize(
    "layer", [nn.Conv1d(3, 3, 1), nn.LayerNorm(3), nn.BatchNorm1d(3)], ids=["conv", "layer", "batch"]
)
def test_nodes_that_keep_a_weight_which_they_do_not_use(layer):
    result = layer(live(3, 3, 3).detach())
    assert any(part in type(result.grad_fn).__name__ for part in operations.WEIGHT_KEEPING_NODES)
    (before,) = torch.autograd.grad(result, layer.weight, result.detach(), retain_graph=True)
    layer.weight.data.add_(1)
    assert torch.equal(before, torch.autograd.grad(result, layer.weight, result.detach(), retain_graph=True)[0])
    assert is_needed(result, layer.weight)


def test_names_of_writes_and_their_twins():
    assert [
        name for name in ("add_", "add", "detach_", "requires_grad_", "__iadd__") if operations.is_write_name(name)
    ] == ["add_"]
    assert (operations.twin_of("mul_"), operations.twin_of("copy_")) == ("mul", None)


LAYER_ARGUMENTS = each("Linear Embedding EmbeddingBag RNN GRU LSTM RNNCell GRUCell LSTMCell GroupNorm", (4, 4))
LAYER_ARGUMENTS |= each("Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d", (4, 4, 1)) | {"Bilinear": (4, 4, 4)}
LAYER_ARGUMENTS |= each("InstanceNorm1d InstanceNorm2d InstanceNorm3d BatchNorm3d", (4,))
LAYER_ARGUMENTS |= each("AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool3d MaxPool3d", (2,))
LAYER_ARGUMENTS |= each("ReflectionPad1d ReplicationPad2d", (2,)) | {"ConvTranspose3d": (4, 4, 1)}
LAYER_ARGUMENTS |= {"TransformerDecoder": (nn.TransformerDecoderLayer(4, 1, 4), 1)}
LAYER_ARGUMENTS |= each("LayerNorm BatchNorm1d BatchNorm2d RMSNorm", (4,)) | {"Transformer": (4, 1, 1, 1, 4)}
LAYER_ARGUMENTS |= each("MultiheadAttention TransformerEncoderLayer TransformerDecoderLayer", (4, 1))
LAYER_ARGUMENTS |= each("MaxPool1d MaxPool2d AvgPool1d AvgPool2d AdaptiveAvgPool1d AdaptiveAvgPool2d", (2,))
LAYER_ARGUMENTS |= each("Upsample PixelShuffle ReflectionPad2d ZeroPad2d", (2,)) | {"Unflatten": (0, (2, 2))}
LAYER_ARGUMENTS |= {"TransformerEncoder": (nn.TransformerEncoderLayer(4, 1, 4, batch_first=True), 1)}
OPERANDS = each("Bilinear Transformer TransformerDecoder TransformerDecoderLayer", 2) | {"MultiheadAttention": 3}


def run_layer(name, with_graph=True):
    options = {"affine": True} if LAYERS[name].weights is Weights.IF_ASKED else {}
    layer = getattr(nn, name)(*LAYER_ARGUMENTS.get(name, ()), **options)
    rank = 2 if "Cell" in name else {"2d": 4, "3d": 5}.get(name[-2:], 3)
    x = torch.ones(4, 4, dtype=torch.long) if "Embedding" in name else live(*[4] * rank)
    x = x if with_graph else x.detach()
    return layer, layer(*[x] * OPERANDS.get(name, 1)), x


def count_tensors(result):
    return 1 if isinstance(result, torch.Tensor) else sum(map(count_tensors, result))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_does_what_its_row_says(name):
    row, cls = LAYERS[name], getattr(nn, name)
    if row.weights is Weights.OF_CHILDREN:
        assert list(cls().parameters()) == [] and len(cls()) == 0
        return
    layer, result, _ = run_layer(name)
    assert bool(list(layer.parameters())) == (row.weights is not Weights.NONE)
    assert count_tensors(result) == row.results
    options = list(inspect.signature(cls).parameters)
    assert (options.index("inplace") if "inplace" in options else None) == row.inplace_at
    assert any("affine" in option for option in options) == (row.weights in (Weights.IF_AFFINE, Weights.IF_ASKED))
    assert row.weights is not Weights.IF_ASKED or not list(cls(4).parameters())
    if row.rank is not None:
        assert [key for key, _ in layer.named_parameters()] == ["weight", *["bias"] * row.has_bias]
        assert layer.weight.dim() == row.rank
    saves = OPERATIONS[row.acts_as].saves if row.acts_as else Saves.SOMETHING
    if saves is not Saves.VARIES:
        assert SAVES[saves](name, *run_layer(name)[1:], None), saves
    if row.saves_input:
        assert is_needed(*run_layer(name)[1:])
    if row.saves_weight:
        layer, result, _ = run_layer(name, with_graph=False)
        assert is_needed(result, layer.weight_hh_l0 if row.saves_state else layer.weight)
    if row.saves_state:
        layer, _, x = run_layer(name)
        state = live(*x.shape[-2:]) if "Cell" in name else live(1, 4, 4).detach()
        assert is_needed(layer(x, (state, state + 1) if "LSTM" in name else state), state)


@pytest.mark.parametrize("name", operations.DISTRIBUTIONS)
def test_a_distribution_does_what_its_row_says(name):
    row, cls = operations.DISTRIBUTIONS[name], getattr(torch.distributions, name)
    assert list(inspect.signature(cls).parameters)[: len(row.parameters)] == list(row.parameters)

    def make():
        second = live(3).diag() if name == "MultivariateNormal" else live(3)
        given = [live(3), second][: 1 if "probs" in row.parameters else len(row.parameters)]
        return cls(*given), given

    def reaches(result, given):
        return [slope is not None for slope in torch.autograd.grad(result.sum(), given, allow_unused=True)]

    made, given = make()
    assert is_plain(made.sample()) and all(reaches(made.log_prob(made.sample()), given))
    made, given = make()
    assert reaches(made.entropy(), given) == [at >= row.entropy_from for at in range(len(given))]
    made, _ = make()
    assert is_freed_by_a_pass(made.log_prob(made.sample()))
    made, _ = make()
    made.log_prob(made.sample()).sum().backward()
    assert not row.normalises or backward_fails(made.log_prob(made.sample()), "a second time")


@pytest.mark.parametrize("name", sorted(operations.MODULE_METHODS_RETURNING_SELF))
def test_a_method_that_returns_its_module(name):
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    layer = nn.Linear(1, 1)
    assert getattr(layer, name)(*[torch.float64] * (name in ("to", "type"))) is layer and layer.weight.requires_grad


@pytest.mark.parametrize("name", sorted(operations.MODULE_METHODS_WITHOUT_EFFECT))
def test_a_method_that_leaves_the_weights_trainable(name):
    layer = nn.GRU(1, 1)
    weights = list(layer.parameters())
    getattr(layer, name)()
    assert all(a is b and b.requires_grad for a, b in zip(weights, layer.parameters(), strict=True))


def kind_and_slope(function, start):
    x = start.clone().requires_grad_()
    result = function(x)
    return type(result.grad_fn).__name__, torch.autograd.grad(result.sum(), x)[0]


ZEROS = torch.zeros(3, 3)
ENDINGS = {
    operations.FLAT_NODES: [torch.round, torch.floor, torch.ceil, torch.trunc, torch.sign],
    operations.SATURATING_NODES: [torch.sigmoid, torch.tanh],
    operations.BOUNDED_NODES: [
        *(torch.relu, functional.hardtanh, lambda x: functional.threshold(x, 0, 1), lambda x: x.clamp(0, 1)),
        *(lambda x: x.clamp_min(0), lambda x: (-x).clamp_max(0)),
    ],
    operations.PRODUCT_NODES: [
        *(ZEROS.mul, ZEROS.mm, lambda x: functional.linear(x, ZEROS, ZEROS[0]), lambda x: x[None].bmm(ZEROS[None])),
        *(lambda x: x.mv(ZEROS[0]), lambda x: functional.conv1d(x[None], ZEROS[..., None])),
    ],
}


@pytest.mark.parametrize("kinds", ENDINGS, ids=lambda kinds: kinds[0])
def test_each_kind_of_node_in_which_a_gradient_may_end(kinds):
    found = [kind_and_slope(function, torch.full((3, 3), -200.3)) for function in ENDINGS[kinds]]
    assert all(kind.startswith(kinds) and not slope.any() for kind, slope in found)
    assert all(any(kind.startswith(start) for kind, _ in found) for start in kinds)


@pytest.mark.parametrize("function", [torch.Tensor.double, torch.clone, lambda x: x[...]])
def test_nodes_that_keep_the_values(function):
    kind, slope = kind_and_slope(function, ZEROS)
    assert kind.startswith(operations.VALUE_KEEPING_NODES) and slope.eq(1).all()
