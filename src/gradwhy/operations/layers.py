"""The table's rows for the classes of `torch.nn`, and for the methods of a module."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class Weights(Enum):
    NONE = auto()
    ALWAYS = auto()
    IF_AFFINE = auto()
    OF_CHILDREN = auto()  # it is a container


class LayerKind(NamedTuple):
    weights: Weights
    acts_as: str = ""  # for a layer without weights, an operation that saves no more than it does
    results: int = 1  # tensors; of three, the last two come as a pair
    inplace_at: int | None = None  # the position of its `inplace` argument
    saves_input: bool = False
    saves_weight: bool = False  # even for an input that needs no gradient


def _each(names: str, kind: LayerKind) -> dict[str, LayerKind]:
    return dict.fromkeys(names.split(), kind)


def _acting_as(operation: str, inplace_at: int | None = None) -> LayerKind:
    return LayerKind(Weights.NONE, operation, inplace_at=inplace_at)


LAYERS: Mapping[str, LayerKind] = {
    **_each("Linear Bilinear EmbeddingBag RNNCell GRUCell", LayerKind(Weights.ALWAYS)),
    **_each("Transformer TransformerEncoder", LayerKind(Weights.ALWAYS)),
    **_each("TransformerEncoderLayer TransformerDecoderLayer", LayerKind(Weights.ALWAYS)),
    **_each("Conv1d Conv2d Conv3d Embedding", LayerKind(Weights.ALWAYS, saves_input=True)),
    **_each("ConvTranspose1d ConvTranspose2d", LayerKind(Weights.ALWAYS, saves_input=True)),
    **_each("LSTMCell MultiheadAttention", LayerKind(Weights.ALWAYS, results=2)),
    **_each("RNN GRU", LayerKind(Weights.ALWAYS, results=2, saves_weight=True)),
    "LSTM": LayerKind(Weights.ALWAYS, results=3, saves_weight=True),
    **_each("LayerNorm BatchNorm1d BatchNorm2d GroupNorm RMSNorm", LayerKind(Weights.IF_AFFINE)),
    **_each("Sequential ModuleList ModuleDict ParameterList", LayerKind(Weights.OF_CHILDREN)),
    "ReLU": _acting_as("relu", 0), "ReLU6": _acting_as("selu", 0), "SELU": _acting_as("selu", 0),
    "LeakyReLU": _acting_as("leaky_relu", 1), "ELU": _acting_as("elu", 1), "GELU": _acting_as("gelu"),
    "SiLU": _acting_as("silu", 0), "Mish": _acting_as("mish", 0), "Softplus": _acting_as("softplus"),
    "Tanh": _acting_as("tanh"), "Sigmoid": _acting_as("sigmoid"),
    "Softmax": _acting_as("softmax"), "LogSoftmax": _acting_as("log_softmax"),
    "Flatten": _acting_as("flatten"), "Unflatten": _acting_as("unflatten"), "Identity": _acting_as("to"),
    **_each("Dropout Dropout2d", _acting_as("dropout", 1)),
    "MaxPool1d": _acting_as("max_pool1d"), "MaxPool2d": _acting_as("max_pool2d"),
    "AvgPool1d": _acting_as("avg_pool1d"), "AvgPool2d": _acting_as("avg_pool2d"),
    **_each("AdaptiveAvgPool1d AdaptiveAvgPool2d Upsample PixelShuffle", _acting_as("interpolate")),
    **_each("ReflectionPad2d ZeroPad2d", _acting_as("pad")),
}  # fmt: skip

MODULE_METHODS_RETURNING_SELF = frozenset("to cpu cuda float double half bfloat16 train eval type share_memory".split())
MODULE_METHODS_WITHOUT_EFFECT = frozenset(  # on whether the weights require gradients, and on any graph
    "state_dict load_state_dict flatten_parameters reset_parameters".split()
)
