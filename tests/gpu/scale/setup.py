"""One operator, with a kernel for whichever GPUs the environment names."""

import os
import subprocess

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

gfx = os.environ.get("PYTORCH_ROCM_ARCH")
backend = "cpu" if os.environ.get("FORCE_CUDA") != "1" else "rocm" if gfx else "cuda"
options = {"define_macros": [("BACKEND", f"backend_{backend}")]}
if backend == "cpu":
    extension = CppExtension("scale._C", ["ops.cpp"], **options)
elif backend == "cuda" or torch.version.hip:
    extension = CUDAExtension("scale._C", ["ops.cpp", "kernel.cu"], **options)
else:
    # torch's helpers drive hipcc only in a torch for ROCm.
    targets = [f"--offload-arch={target}" for target in gfx.split(";")]
    command = ["hipcc", *targets, "-O2", "-fPIC", "-xhip", "-c", "kernel.cu", "-o", "kernel.o"]
    subprocess.run(command, check=True)
    options.update(extra_objects=["kernel.o"], libraries=["amdhip64"])
    extension = CppExtension("scale._C", ["ops.cpp"], **options)

setup(
    name="scale",
    version="1.0",
    packages=["scale"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
)
