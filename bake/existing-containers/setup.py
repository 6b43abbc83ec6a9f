"""Packs the plugins that are already built, one folder for each torch."""

import os
import shutil
from pathlib import Path

from setuptools import Distribution, setup


class NativeDistribution(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return True


shutil.copytree("build/torch_plugin_variants", "fused/plugins", dirs_exist_ok=True)
Path("fused/compute_units.txt").write_text(os.environ["COMPUTE_UNITS"])
setup(
    name="fused",
    version="1.0.0",
    packages=["fused"],
    package_data={"fused": ["plugins/*/*.so", "compute_units.txt"]},
    distclass=NativeDistribution,
)
