"""The ground that kernels stand on: how they are compiled, and the flat memory that they work in."""

from driftline.compiled.blocks import Array, Block, array, at, fit, size
from driftline.compiled.kernels import assign, clip, entry, inline, kernel, scratch

__all__ = ["Array", "Block", "array", "assign", "at", "clip", "entry", "fit", "inline", "kernel", "scratch", "size"]
