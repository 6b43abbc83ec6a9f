"""Each way in which projects find native code must lead to the build for the running torch."""

import ctypes
import importlib.machinery
import importlib.resources
import importlib.util
import inspect
import sys
from pathlib import Path

# As pytest does with a project's folder.
sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

import finders_native  # isort: skip (first, with nothing else of the wheel imported)
import finders.inner._C
import torch
from finders import _C, built

HERE = Path(finders.__file__).parent
(GLOBBED,) = HERE.glob("_C*.so")


def built_for(path):
    torch.ops.load_library(str(path))
    answers = set()
    for library in (torch.loaded[-1], ctypes.cdll.LoadLibrary(path)):
        library.built_for.restype = ctypes.c_char_p
        answers.add(library.built_for().decode())
    return answers.pop() if len(answers) == 1 else answers


by_location = importlib.util.spec_from_file_location("other._C", GLOBBED)
found = {
    "import": _C.__doc__,
    "in a subpackage": finders.inner._C.__doc__,
    "top-level": finders_native.__doc__,
    "by location": importlib.util.module_from_spec(by_location).__doc__,
    "__file__": built_for(HERE / "libplain.so"),
    "the module's __file__": built_for(_C.__file__),
    "glob": built_for(GLOBBED),
    "find_spec": built_for(importlib.util.find_spec("finders._C").origin),
    "PathFinder": built_for(importlib.machinery.PathFinder.find_spec("_C", [str(HERE)]).origin),
    "top-level PathFinder": built_for(
        importlib.machinery.PathFinder.find_spec("finders_native").origin
    ),
    "resources": built_for(importlib.resources.files("finders") / "libplain.so"),
    "needing others": built_for(HERE / "inner/../inner/libtop.so"),
    "generated": built.Built.torch,
}
assert found == dict.fromkeys(found, torch.__version__), found
assert (finders.__doc__, built.__doc__) == ("Finds native code.", "Generated.")
assert (Path(_C.__file__), Path(built.__file__).parent) == (GLOBBED, HERE)
assert (_C.__name__, finders.inner._C.__name__) == ("finders._C", "finders.inner._C")
assert torch.__version__ in inspect.getsource(built.Built)
assert (HERE / "table.txt").read_text() == "data\n"
print(f"all {len(found)} ways lead to {torch.__version__}")
