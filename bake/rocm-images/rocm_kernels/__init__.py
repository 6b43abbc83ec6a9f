"""`path("libkernels.so")` is the library for the GPU in this machine."""

from .plugin import path

__all__ = ["path"]
