"""What torch's operations save, view, cut and overwrite. It imports no torch; the tests probe each row against it."""

from gradwhy.operations.layers import (
    LAYERS,
    MODULE_METHODS_RETURNING_SELF,
    MODULE_METHODS_WITHOUT_EFFECT,
    LayerKind,
    Weights,
)
from gradwhy.operations.rows import Gives, Operation, Saves, Trait
from gradwhy.operations.table import (
    IN_PLACE_OPERATORS,
    ITEM_WRITE_NODES,
    OPERATIONS,
    WEIGHT_KEEPING_NODES,
    giving,
    having,
    is_write_name,
    nodes_of,
    saving,
    twin_of,
)

__all__ = [
    "IN_PLACE_OPERATORS",
    "ITEM_WRITE_NODES",
    "LAYERS",
    "MODULE_METHODS_RETURNING_SELF",
    "MODULE_METHODS_WITHOUT_EFFECT",
    "OPERATIONS",
    "WEIGHT_KEEPING_NODES",
    "Gives",
    "LayerKind",
    "Operation",
    "Saves",
    "Trait",
    "Weights",
    "giving",
    "having",
    "is_write_name",
    "nodes_of",
    "saving",
    "twin_of",
]
