"""The table of torch's operations, by the name of the function, method or attribute. One that is absent is unknown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gradwhy.operations.rows import Gives, Operation, Saves, Trait

_GROUPS: list[tuple[Gives, Saves, str]] = [
    (Gives.VIEW, Saves.NOTHING, "view t transpose permute squeeze unsqueeze narrow expand view_as expand_as movedim"),
    (Gives.VIEW, Saves.NOTHING, "swapaxes select"),
    (Gives.SUM, Saves.NOTHING, "add sub rsub"),
    (Gives.JOINED, Saves.NOTHING, "cat stack concat concatenate hstack vstack"),
    (Gives.SCALED, Saves.NOTHING, "sum mean neg"),
    (Gives.CONVERTED, Saves.NOTHING, "to cpu cuda float double half bfloat16 type type_as"),
    (Gives.COMPUTED, Saves.NOTHING, "reshape reshape_as flatten unflatten clone contiguous flip roll diag diagonal"),
    (Gives.COMPUTED, Saves.NOTHING, "triu tril trace repeat"),
    (Gives.COMPUTED, Saves.VARIES, "pad cumsum dropout dropout2d interpolate addcmul addcdiv __getitem__"),
    (Gives.COMPUTED, Saves.RESULT, "exp sigmoid tanh relu softmax log_softmax sqrt rsqrt reciprocal expm1"),
    (Gives.COMPUTED, Saves.INPUT, "pow square log log1p log2 log10 sin cos abs norm std var gelu silu mish softplus"),
    (Gives.COMPUTED, Saves.INPUT, "leaky_relu elu clamp clip clamp_min clamp_max logsumexp logsigmoid vector_norm"),
    (Gives.COMPUTED, Saves.INPUT, "normalize"),
    (Gives.COMPUTED, Saves.EACH, "maximum minimum conv1d conv2d conv3d"),
    (Gives.COMPUTED, Saves.OPERANDS, "mul div matmul mm bmm mv dot linear einsum outer"),
    (Gives.COMPUTED, Saves.SOMETHING, "where gather index_select masked_fill masked_select"),
    (Gives.COMPUTED, Saves.SOMETHING, "cosine_similarity cdist prod amax amin layer_norm"),
    (Gives.COMPUTED, Saves.SOMETHING, "embedding max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d"),
    (Gives.COMPUTED, Saves.SOMETHING, "grid_sample scaled_dot_product_attention pairwise_distance atan2"),
    (Gives.COMPUTED, Saves.SOMETHING, "softsign selu cov tan asin acos atan erf det inverse cross"),
    (Gives.COMPUTED, Saves.SOMETHING, "sinh cosh asinh atanh erfc erfinv lgamma digamma logit nan_to_num logaddexp"),
    (Gives.COMPUTED, Saves.SOMETHING, "relu6 hardtanh hardswish hardsigmoid celu glu softmin gumbel_softmax dist"),
    (Gives.COMPUTED, Saves.SOMETHING, "multiply divide true_divide tensordot kron cumprod"),
    (Gives.COMPUTED, Saves.SOMETHING, "conv_transpose1d conv_transpose2d group_norm instance_norm batch_norm"),
    (Gives.COMPUTED, Saves.VARIES, "repeat_interleave adaptive_avg_pool1d adaptive_max_pool2d scatter index_add"),
    (Gives.COMPUTED, Saves.VARIES, "addmm baddbmm scatter_add lerp"),
    (Gives.COMPUTED, Saves.NOTHING, "diff tile ravel diag_embed pixel_shuffle round floor ceil trunc sign"),
    (Gives.LOSS, Saves.EACH, "mse_loss binary_cross_entropy binary_cross_entropy_with_logits smooth_l1_loss"),
    (Gives.LOSS, Saves.SOMETHING, "l1_loss huber_loss cross_entropy nll_loss kl_div"),
    (Gives.LOSS, Saves.SOMETHING, "triplet_margin_loss cosine_embedding_loss margin_ranking_loss"),
    (Gives.PIECES, Saves.NOTHING, "split chunk unbind"),
    (Gives.WITH_INDICES, Saves.SOMETHING, "max min topk sort"),
    (Gives.OVERWRITTEN, Saves.VARIES, "copy_ fill_ zero_ normal_ uniform_ __setitem__"),
    (Gives.DETACHED, Saves.NOTHING, "detach detach_ data"),
    (Gives.NUMBERS, Saves.NOTHING, "item tolist numpy __float__"),
    (Gives.COPY, Saves.NOTHING, "tensor Tensor FloatTensor DoubleTensor LongTensor from_numpy new_tensor Variable"),
    (Gives.DISCRETE, Saves.NOTHING, "argmax argmin argsort long int bool gt ge lt le eq ne multinomial sample"),
    (Gives.CHECK, Saves.NOTHING, "any all isnan isfinite nonzero"),
    (Gives.FACT, Saves.NOTHING, "size dim numel shape ndim device dtype is_cuda requires_grad"),
    (Gives.FRESH, Saves.NOTHING, "zeros ones empty full rand randn randint randperm arange linspace eye one_hot"),
    (Gives.FRESH_LIKE, Saves.NOTHING, "zeros_like ones_like empty_like full_like rand_like randn_like randint_like"),
    (Gives.FRESH_LIKE, Saves.NOTHING, "new_zeros new_ones new_full new_empty"),
    (Gives.FLAGGED, Saves.NOTHING, "requires_grad_ share_memory_ rename_"),
]

_TRAITS: dict[Trait, str] = {
    Trait.LINEAR: "neg div mul view squeeze unsqueeze",
    Trait.ELEMENTWISE: "add sub rsub mul div neg pow square exp log log1p sqrt abs sigmoid tanh relu gelu silu softplus"
    " leaky_relu elu logsigmoid clamp clip clamp_min clamp_max maximum minimum sin cos to cpu cuda float double clone",
    Trait.FLAT: "round floor ceil trunc sign",
    Trait.STRIDING: "transpose permute movedim swapaxes narrow expand expand_as select",
    Trait.REDUCES: "sum mean",
    Trait.OPERATOR: "add sub rsub mul div pow mm",
    Trait.COMPARISON: "gt ge lt le eq ne",
    Trait.STATISTIC: "norm vector_norm mean std max min sum item isnan isfinite any all",
    Trait.RECEIVER_ONLY: "view_as expand_as reshape_as type_as to type",
    Trait.LITERAL: "tensor Tensor zeros new_zeros new_tensor",
    Trait.INTEGER: "LongTensor",
    Trait.IN_CHAINS: "cpu clone float",
    Trait.IN_OPTIMIZERS: "lerp addcmul addcdiv add mul",
    Trait.OF_DISTRIBUTIONS: "sample",
}

_NODES = {
    "add": "AddBackward", "sub": "SubBackward", "rsub": "RsubBackward", "stack": "StackBackward", "cat": "CatBackward",
    "neg": "NegBackward", "div": "DivBackward", "mul": "MulBackward", "pow": "PowBackward", "mm": "MmBackward",
    "view": "ViewBackward", "squeeze": "SqueezeBackward", "unsqueeze": "UnsqueezeBackward",
    "sum": "SumBackward", "mean": "MeanBackward", "round": "RoundBackward", "floor": "FloorBackward",
    "ceil": "CeilBackward", "trunc": "TruncBackward", "sign": "SignBackward",
}  # fmt: skip


# Kinds of node that belong to no single operation.
ITEM_WRITE_NODES = ("CopySlices", "IndexPut")  # what `table[rows] = values` makes
WEIGHT_KEEPING_NODES = ("Conv", "Norm")  # part of their names; they use a saved weight only for their input's gradient
VALUE_KEEPING_NODES = ("ToCopyBackward", "CloneBackward", "AliasBackward")
SEQUENCE_NODES = ("MkldnnRnn", "CudnnRnn", "MiopenRnn", "LstmMps")  # one node for all the time steps
LOGARITHM_NODES = ("LogSoftmaxBackward", "LogBackward", "LogSigmoidBackward")
RATIO_NODES = ("ExpBackward", "SubBackward", "ClampBackward")  # `exp(new - old).clamp(...)`
COMPARING_NODES = ("SubBackward", "MseLoss", "SmoothL1Loss", "HuberLoss")
PICKING_NODES = tuple(  # they choose among values, or change their shape, sign or type
    "Gather Select Index Slice Squeeze Unsqueeze View UnsafeView Expand Stack Cat Unbind Sum Neg ToCopy Clone".split()
)
# Why a gradient may end in a node:
FLAT_NODES = tuple(_NODES[name] for name in _TRAITS[Trait.FLAT].split())  # wherever its input is
BOUNDED_NODES = ("ReluBackward", "ThresholdBackward", "ClampBackward", "ClampMin", "ClampMax", "HardtanhBackward")
SATURATING_NODES = ("SigmoidBackward", "TanhBackward")
PRODUCT_NODES = ("MulBackward", "MmBackward", "AddmmBackward", "BmmBackward", "MvBackward", "ConvolutionBackward")

IN_PLACE_OPERATORS = tuple(
    f"__i{name}__" for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
)


def _rows() -> dict[str, Operation]:
    traits: dict[str, set[Trait]] = {}
    for trait, names in _TRAITS.items():
        for name in names.split():
            traits.setdefault(name, set()).add(trait)
    return {
        name: Operation(name, gives, saves, frozenset(traits.get(name, ())), _NODES.get(name, ""))
        for gives, saves, names in _GROUPS
        for name in names.split()
    }


OPERATIONS: Mapping[str, Operation] = _rows()


def giving(*results: Gives) -> frozenset[str]:
    """The names of the operations that give one of these."""
    return frozenset(row.name for row in OPERATIONS.values() if row.gives in results)


def saving(what: Saves) -> frozenset[str]:
    """The names of the operations that save this."""
    return frozenset(row.name for row in OPERATIONS.values() if row.saves is what)


def having(trait: Trait) -> frozenset[str]:
    """The names of the operations with this trait."""
    return frozenset(_TRAITS[trait].split())


def nodes_of(names: Iterable[str]) -> tuple[str, ...]:
    """How the names of these operations' nodes begin, for `str.startswith`."""
    return tuple(filter(None, (OPERATIONS[name].node for name in names)))


_NOT_WRITES = giving(Gives.FLAGGED, Gives.DETACHED)


def is_write_name(name: str) -> bool:
    """Whether a method changes values in place. PyTorch ends the name of each such method in one underscore."""
    return name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES


def twin_of(write: str) -> str | None:
    """The method that computes a new tensor where `write` changes one, if there is any."""
    return None if write in OPERATIONS and OPERATIONS[write].gives is Gives.OVERWRITTEN else write[:-1]
