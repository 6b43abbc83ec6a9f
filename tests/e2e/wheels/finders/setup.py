"""Builds native code that says which torch it was built with, for each way of finding it."""

import subprocess
from pathlib import Path

import pkg_resources  # noqa: F401
import torch
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

BUILT_FOR = f'-DBUILT_FOR="{torch.__version__}"'
LIBRARIES = {
    "libplain.so": ("const char *built_for(void) { return BUILT_FOR; }", []),
    "libsame.so": ("int vendor(void); int same(void) { return vendor(); }", ["-lvendor"]),
    "libmiddle.so": (
        'int same(void); const char *middle(void) { return same() == 42 ? BUILT_FOR : ""; }',
        ["-lsame"],
    ),
    "inner/libtop.so": (
        "const char *middle(void); const char *built_for(void) { return middle(); }",
        ["-lmiddle"],
    ),
}


class Build(build_ext):
    def run(self):
        super().run()
        package = Path(self.build_lib, "finders")
        (package / "built.py").write_text(
            f'"""Generated."""\nclass Built:\n    torch = "{torch.__version__}"\n'
        )
        search = [
            f"-L{package}",
            "-L/opt/vendor/lib",
            "-Wl,-rpath,$ORIGIN:$ORIGIN/..:/opt/vendor/lib",
        ]
        for name, (code, links) in LIBRARIES.items():
            command = ["gcc", "-shared", "-fPIC", BUILT_FOR, "-xc", "-", "-o", package / name]
            subprocess.run([*command, *search, *links], input=code, text=True, check=True)


def extension(name):
    short = name.rpartition(".")[2]
    flags = [BUILT_FOR, f"-DINIT=PyInit_{short}", f'-DNAME="{short}"']
    return Extension(name, ["module.c"], extra_compile_args=flags)


setup(
    name="finders",
    version="1.0+torch" + torch.__version__.partition("+")[0],
    long_description="Finds native code.",
    install_requires=[f"torch=={torch.__version__}", "six"],
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={"finders": ["table.txt"]},
    ext_modules=[extension(name) for name in ("finders._C", "finders.inner._C", "finders_native")],
    cmdclass={"build_ext": Build},
    options={"build_ext": {"force": True}},
)
