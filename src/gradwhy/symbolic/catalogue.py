"""What torch's operations do to a graph. One that is not listed gives an unknown value."""

from __future__ import annotations


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These save nothing, so their part of a graph may be used any number of times.
VIEWS = _words("view t transpose permute squeeze unsqueeze narrow expand view_as expand_as movedim swapaxes")
SUMS = _words("add sub cat stack concat concatenate hstack vstack")
SCALINGS = _words("sum mean neg")
PASSING = _words(
    "reshape reshape_as flatten unflatten clone contiguous repeat flip roll pad cumsum diag diagonal triu tril trace "
    "dropout dropout2d interpolate"
)
CONVERSIONS = _words("to cpu cuda float double half bfloat16 type type_as")  # may return the tensor itself
SAVE_RESULT = _words("exp sigmoid tanh relu softmax log_softmax sqrt rsqrt reciprocal expm1")
SAVE_INPUT = _words(
    "pow square log log1p log2 log10 sin cos abs norm std var gelu silu mish softplus leaky_relu elu clamp clip "
    "clamp_min clamp_max logsumexp logsigmoid vector_norm"
)
PRODUCTS = _words("mul div matmul mm bmm mv dot linear einsum outer")  # each operand is saved for the others
SAVING = _words(
    "where maximum minimum gather index_select masked_fill masked_select normalize cosine_similarity cdist lerp prod "
    "amax amin conv1d conv2d conv3d layer_norm embedding max_pool1d max_pool2d avg_pool1d avg_pool2d grid_sample "
    "adaptive_avg_pool2d scaled_dot_product_attention pairwise_distance addmm atan2 softsign selu "
    "cov tan asin acos atan erf det inverse cross"
)
LOSSES = _words(
    "mse_loss l1_loss smooth_l1_loss huber_loss cross_entropy nll_loss binary_cross_entropy kl_div "
    "binary_cross_entropy_with_logits triplet_margin_loss cosine_embedding_loss margin_ranking_loss"
)
PIECES = _words("split chunk unbind")
FACTORIES = _words(
    "zeros ones empty full rand randn randint randperm arange linspace eye zeros_like ones_like empty_like full_like "
    "rand_like randn_like new_zeros new_ones new_full new_empty one_hot randint_like"
)
COPIES = _words("tensor Tensor FloatTensor DoubleTensor LongTensor from_numpy new_tensor")
NUMBERS = _words("item tolist numpy")
DISCRETE = _words("argmax argmin argsort long int bool gt ge lt le eq ne multinomial any all isnan isfinite nonzero")
FACTS = _words("size dim numel shape ndim device dtype is_cuda requires_grad")
RECEIVER_ONLY = _words("view_as expand_as reshape_as type_as to type")

WEIGHTED = _words(
    "Linear Bilinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d Embedding EmbeddingBag RNN GRU LSTM RNNCell "
    "GRUCell LSTMCell MultiheadAttention TransformerEncoderLayer TransformerDecoderLayer TransformerEncoder Transformer"
)
NORMS = _words("LayerNorm BatchNorm1d BatchNorm2d GroupNorm RMSNorm")
AS_FUNCTION = {
    "ReLU": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Softmax": "softmax", "LogSoftmax": "log_softmax",
    "GELU": "gelu", "SiLU": "silu", "ELU": "elu", "LeakyReLU": "leaky_relu", "Softplus": "softplus", "Mish": "mish",
    "Flatten": "flatten", "Unflatten": "unflatten", "Dropout": "dropout", "Dropout2d": "dropout", "Identity": "to",
    "MaxPool1d": "max_pool1d", "MaxPool2d": "max_pool2d", "AvgPool1d": "avg_pool1d", "AvgPool2d": "avg_pool2d",
    "AdaptiveAvgPool1d": "flatten", "AdaptiveAvgPool2d": "flatten", "Upsample": "interpolate",
    "PixelShuffle": "flatten", "ReflectionPad2d": "pad", "ZeroPad2d": "pad", "SELU": "selu", "ReLU6": "selu",
}  # fmt: skip
CONTAINERS = _words("Sequential ModuleList ModuleDict ParameterList")
MODULE_KEEPS = _words("to cpu cuda float double half bfloat16 train eval type share_memory")
MODULE_HARMLESS = _words("state_dict load_state_dict flatten_parameters reset_parameters __init__")
TRANSPARENT = _words("compile DataParallel DistributedDataParallel script")
# Packages whose functions neither return a graph nor touch one.
PLAIN_PACKAGES = _words("numpy math random time os sys logging argparse matplotlib statistics pathlib warnings")
PLAIN_BUILTINS = _words("print len str repr format round isinstance hasattr bool open type id any all")
QUIET_METHODS = _words(
    "add_scalar add_scalars add_image add_histogram log info debug warning write format set_description set_postfix"
)
