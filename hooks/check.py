#!/usr/bin/env python3
"""Run `gradwhy check` from this checkout. Installing the package would bring a second torch, which it never uses."""

import os
import runpy
import sys

sys.path[0] = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "src")
sys.argv.insert(1, "check")
runpy.run_module("gradwhy", run_name="__main__")
