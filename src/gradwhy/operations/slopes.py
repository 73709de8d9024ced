"""Which nodes can make a value that is not finite out of finite ones. Names are those of autograd's nodes."""

from __future__ import annotations


def stem_of(kind: str) -> str:
    """`Sqrt` for `SqrtBackward0`."""
    return kind.partition("Backward")[0]


# The slope is infinite or undefined somewhere, or overflows long before the argument does.
STEEP = frozenset(
    """Sqrt Rsqrt Pow Log Log2 Log10 Log1P Logit Div Reciprocal Acos Asin Acosh Atanh Atan2 Hypot Angle Tan Erfinv
    Exp Exp2 Expm1 Sinh Cosh Lgamma Digamma Xlogy SpecialXlog1Py SpecialEntr Logsumexp Logaddexp Logaddexp2
    Logcumsumexp Std StdMean Prod Cumprod Cdist Pdist EuclideanDist CtcLoss CudnnCtcLoss Addcdiv WeightNormInterface
    Cholesky CholeskyInverse CholeskySolve TriangularSolve""".split()
)
MATRIX_PREFIX = "Linalg"  # decompositions, whose slopes divide by gaps between eigenvalues
SAFE_AMONG_THOSE = frozenset({"LinalgVectorNorm", "LinalgCross"})

# These keep some values from the loss, and hand back a gradient of 0 for them. But 0 times NaN is NaN.
MASKING = frozenset("Where MaskedFill MaskedSelect Index IndexPut NanToNum Nansum".split())
# Under a mask, these multiply that 0 by what they saved.
ELEMENTWISE = frozenset(
    """Mul Div Pow Abs MseLoss SmoothL1Loss HuberLoss BinaryCrossEntropyWithLogits Softmax LogSoftmax Sigmoid Tanh
    Sin Cos Softplus Var LinalgVectorNorm Norm""".split()
)
# These can bring in a constant, such as the -inf of a mask, that they do not keep.
FILLING = frozenset("MaskedFill Where ConstantPadNd IndexPut IndexFill Scatter CopySlices".split())
NORMALISING = frozenset({"Softmax", "LogSoftmax"})
# Their gradient is chosen, not multiplied, so they may stop a NaN on its way down.
BLOCKING = frozenset("Relu Threshold Hardtanh Clamp ClampMin ClampMax Where MaskedFill Maximum Minimum".split())

# These are gentle wherever their last operand keeps its distance from 0.
STEEP_AT_ZERO = frozenset("Sqrt Rsqrt Log Log2 Log10 Reciprocal Div".split())
NEVER_NEGATIVE = frozenset("Abs Exp Sigmoid Softplus Softmax Sqrt Relu Var Std Norm LinalgVectorNorm".split())
KEEPING_A_FLOOR = frozenset("Mean Sum Expand View Unsqueeze Squeeze Sqrt".split())


def kind_of(operation: str) -> str:
    """`SqrtBackward0` for aten's `sqrt_`."""
    return operation.removesuffix("_forward").title().replace("_", "") + "Backward0"


def is_steep(kind: str) -> bool:
    stem = stem_of(kind)
    return stem in STEEP or (stem.startswith(MATRIX_PREFIX) and stem not in SAFE_AMONG_THOSE)
