"""The operators find the device library by its name, among the libraries already loaded."""

import ctypes

from .plugin import load, path

ctypes.CDLL(str(path("_device.so")), mode=ctypes.RTLD_LOCAL)
load("_ops.so")
