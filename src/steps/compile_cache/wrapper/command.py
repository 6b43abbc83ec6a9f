"""A command line that compiles one source file to one object."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C|cu|hip)")
# Names that never recur: a build's questions to the compiler, and what nvcc hands to the host's.
TEMPORARY = re.compile(
    r"/(CMakeTmp|CMakeScratch|CompilerId\w+|meson-private)/|/conftest\.\w+$|/tmpxft_"
)
NO_OBJECT = {"-E", "-S", "-M", "-MM", "-###", "-fsyntax-only", "--dryrun", "-dryrun"}
SHORT_FORMS = {
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--output-file": "-o",
}


class Command(NamedTuple):
    argv: list[str]
    source: str
    output: str
    # All but the compiler, the source, the output and the next field.
    flags: list[str]
    # What asks for a dependency file, with nothing left to the output's name.
    dependency_flags: list[str]

    @property
    def compiler(self) -> str:
        return self.argv[0]


def parse(argv: list[str]) -> Command | None:
    sources, outputs, flags, dependency_flags = [], [], [], []
    arguments = (SHORT_FORMS.get(argument, argument) for argument in argv[1:])
    for argument in arguments:
        if argument == "-o":
            outputs.append(next(arguments, "-"))
        elif argument in ("-MD", "-MMD", "-MP"):
            dependency_flags.append(argument)
        elif argument[:3] in ("-MF", "-MT", "-MQ"):
            dependency_flags += [argument[:3], argument[3:] or next(arguments, "")]
        elif re.fullmatch(r"-include|-imacros|-D|-X\w+", argument):
            flags += [argument, next(arguments, "")]
        elif SOURCE.fullmatch(argument):
            sources.append(argument)
        elif argument in NO_OBJECT or re.match(r"-o(?!penmp|ptf)|--output", argument):
            return None
        else:
            flags.append(argument)
    if len(sources) != 1 or len(outputs) > 1:
        return None
    source, output = sources[0], (outputs or [Path(sources[0]).stem + ".o"])[0]
    is_temporary = any(TEMPORARY.search(str(Path(path).absolute())) for path in (source, output))
    if is_temporary or output in ("-", "/dev/null") or output.endswith((".gch", ".pch")):
        return None
    if {"-MD", "-MMD"}.intersection(dependency_flags):
        if "-MF" not in dependency_flags:
            dependency_flags += ["-MF", str(Path(output).with_suffix(".d"))]
        if not {"-MT", "-MQ"}.intersection(dependency_flags):
            dependency_flags += ["-MQ", output]
    return Command(argv, source, output, flags, dependency_flags)
