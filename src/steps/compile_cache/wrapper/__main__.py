"""The part of the compile cache that runs in a job's container.

    vbake ─▶ begin                                  puts shims before the compilers
    build ─▶ shim ─▶ call ─▶ ccache ─▶ preprocess   unless ccache knows every file that is read
                                    ─▶ compile      on a miss
    vbake ─▶ slots                                  changes how many calls may run at once
    vbake ─▶ end                                    reports, and drops old entries

Modules are imported late, as this program starts for every call of a compiler.
"""

import importlib
import sys

MODULES = {
    "begin": "job",
    "end": "job",
    "slots": "slots",
    "call": "shims",
    "ninja": "shims",
    "preprocess": "cached",
    "compile": "cached",
}

action, *arguments = sys.argv[1:]
sys.exit(getattr(importlib.import_module(MODULES[action]), f"run_{action}")(arguments))
