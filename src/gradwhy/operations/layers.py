"""The table's rows for the classes of `torch.nn`, and for the methods of a module."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})  # the calls that those layers end in


class Weights(Enum):
    NONE = auto()
    ALWAYS = auto()
    IF_AFFINE = auto()
    IF_ASKED = auto()  # the same, but it is not affine by default
    OF_CHILDREN = auto()  # it is a container


class LayerKind(NamedTuple):
    weights: Weights
    acts_as: str = ""  # for a layer without weights, an operation that saves no more than it does
    results: int = 1  # tensors; of three, the last two come as a pair
    inplace_at: int | None = None  # the position of its `inplace` argument
    saves_input: bool = False
    saves_weight: bool = False  # even for an input that needs no gradient
    saves_state: bool = False  # it is recurrent, and takes the state as its second argument
    rank: int | None = None  # of its `weight`; None where it has other weights than that and a `bias`
    has_bias: bool = False  # unless it is told otherwise


def _each(names: str, kind: LayerKind) -> dict[str, LayerKind]:
    return dict.fromkeys(names.split(), kind)


def _acting_as(operation: str, inplace_at: int | None = None) -> LayerKind:
    return LayerKind(Weights.NONE, operation, inplace_at=inplace_at)


def _convolution(rank: int) -> LayerKind:
    return LayerKind(Weights.ALWAYS, saves_input=True, saves_weight=True, rank=rank, has_bias=True)


_NORM = LayerKind(Weights.IF_AFFINE, saves_input=True, saves_weight=True, rank=1, has_bias=True)
_CELL = LayerKind(Weights.ALWAYS, saves_input=True, saves_state=True)
_RECURRENT = _CELL._replace(results=2, saves_weight=True)

LAYERS: Mapping[str, LayerKind] = {
    "Linear": LayerKind(Weights.ALWAYS, saves_input=True, rank=2, has_bias=True),
    **_each("Bilinear Transformer TransformerEncoder TransformerDecoder", LayerKind(Weights.ALWAYS)),
    **_each("TransformerEncoderLayer TransformerDecoderLayer", LayerKind(Weights.ALWAYS)),
    **_each("Conv1d ConvTranspose1d", _convolution(3)), **_each("Conv2d ConvTranspose2d", _convolution(4)),
    **_each("Conv3d ConvTranspose3d", _convolution(5)),
    "Embedding": LayerKind(Weights.ALWAYS, saves_input=True, rank=2),
    "EmbeddingBag": LayerKind(Weights.ALWAYS, rank=2),
    "PReLU": LayerKind(Weights.ALWAYS, saves_input=True, rank=1),
    "MultiheadAttention": LayerKind(Weights.ALWAYS, results=2),
    **_each("RNNCell GRUCell", _CELL), "LSTMCell": _CELL._replace(results=2),
    **_each("RNN GRU", _RECURRENT), "LSTM": _RECURRENT._replace(results=3),
    **_each("LayerNorm BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm", _NORM),
    "RMSNorm": LayerKind(Weights.IF_AFFINE, rank=1),
    **_each("InstanceNorm1d InstanceNorm2d InstanceNorm3d", LayerKind(Weights.IF_ASKED, rank=1, has_bias=True)),
    **_each("Sequential ModuleList ModuleDict ParameterList ParameterDict", LayerKind(Weights.OF_CHILDREN)),
    "ReLU": _acting_as("relu", 0), "ReLU6": _acting_as("relu6", 0), "SELU": _acting_as("selu", 0),
    "LeakyReLU": _acting_as("leaky_relu", 1), "ELU": _acting_as("elu", 1), "GELU": _acting_as("gelu"),
    "SiLU": _acting_as("silu", 0), "Mish": _acting_as("mish", 0), "Softplus": _acting_as("softplus"),
    "Tanh": _acting_as("tanh"), "Sigmoid": _acting_as("sigmoid"),
    "Softmax": _acting_as("softmax"), "LogSoftmax": _acting_as("log_softmax"),
    "Flatten": _acting_as("flatten"), "Unflatten": _acting_as("unflatten"), "Identity": _acting_as("to"),
    **_each("Dropout Dropout1d Dropout2d Dropout3d", _acting_as("dropout", 1)),
    "Hardswish": _acting_as("hardswish", 0), "Hardsigmoid": _acting_as("hardsigmoid", 0),
    "Hardtanh": _acting_as("hardtanh", 2), "Softsign": _acting_as("softsign"), "GLU": _acting_as("glu"),
    "LogSigmoid": _acting_as("logsigmoid"), "MaxPool3d": _acting_as("max_pool2d"),
    "MaxPool1d": _acting_as("max_pool1d"), "MaxPool2d": _acting_as("max_pool2d"),
    "AvgPool1d": _acting_as("avg_pool1d"), "AvgPool2d": _acting_as("avg_pool2d"),
    **_each("AdaptiveAvgPool1d AdaptiveAvgPool2d Upsample PixelShuffle", _acting_as("interpolate")),
    **_each("AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool3d", _acting_as("interpolate")),
    **_each("ReflectionPad1d ReflectionPad2d ReplicationPad2d ZeroPad2d", _acting_as("pad")),
}  # fmt: skip

MODULE_METHODS_RETURNING_SELF = frozenset("to cpu cuda float double half bfloat16 train eval type share_memory".split())
MODULE_METHODS_WITHOUT_EFFECT = frozenset(  # on whether the weights require gradients, and on any graph
    "state_dict flatten_parameters reset_parameters extra_repr".split()
)


class Family(NamedTuple):
    """A class of `torch.distributions`."""

    parameters: tuple[str, ...]  # the positional ones
    entropy_from: int = 0  # the first of them on which its entropy depends
    normalises: bool = False  # it computes with its parameter once, when it is made


DISTRIBUTIONS: Mapping[str, Family] = {
    **dict.fromkeys(("Normal", "Laplace", "Cauchy"), Family(("loc", "scale"), 1)),
    "LogNormal": Family(("loc", "scale")),
    "MultivariateNormal": Family(("loc", "covariance_matrix"), 1),
    **dict.fromkeys(("Categorical", "OneHotCategorical"), Family(("probs", "logits"), normalises=True)),
    "Bernoulli": Family(("probs", "logits")),
    "Beta": Family(("concentration1", "concentration0")),
    "Gamma": Family(("concentration", "rate")),
    "Dirichlet": Family(("concentration",)),
    "Exponential": Family(("rate",)),
}
