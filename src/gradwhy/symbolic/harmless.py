"""Calls outside torch's operations that the interpreter may pass over, since they leave every graph as it is."""

WRAPPERS = frozenset("compile DataParallel DistributedDataParallel script".split())  # they act as the model they get
PLAIN_PACKAGES = frozenset(
    "numpy math random time os sys logging argparse matplotlib statistics pathlib warnings".split()
)
PLAIN_BUILTINS = frozenset("print len str repr format round isinstance hasattr bool open type id any all".split())
LOGGING_METHODS = frozenset(
    "add_scalar add_scalars add_image add_histogram info debug warning write format set_description set_postfix".split()
)
