"""Says why a file missed, from what it was last compiled from. Only digests are kept."""

from __future__ import annotations

import preprocessed
from command import Command
from state import RECORDS, Json, digest_of, read_json, shown, write_json
from toolchain import Plan

CHANGES_NAMED = 3
NEW = "it has not been compiled before"


def explain_and_record(command: Command, plan: Plan, files: dict[str, str]) -> str:
    own = {it: files[it] for it in files if preprocessed.is_own(it, command.source)}
    now = {
        "programs": plan.programs,
        "arguments": digest_of(plan.arguments, command.argv[1:]),
        "own": {shown(path): found for path, found in own.items()},
        "installed": digest_of({it: files[it] for it in files if it not in own}),
    }
    path = RECORDS / digest_of(shown(command.source), command.output)
    before = read_json(path)
    write_json(path, now)
    return explain(before, now) if before else NEW


def explain(before: Json, now: Json) -> str:
    if before["programs"] != now["programs"]:
        return "the compiler changed"
    changes = ["its flags changed"] if before["arguments"] != now["arguments"] else []
    for path, found in sorted(now["own"].items()):
        if path not in before["own"]:
            changes.append(f"`{path}` is newly included")
        elif before["own"][path] != found:
            changes.append(f"`{path}` changed")
    if before["installed"] != now["installed"]:
        changes.append("the installed headers that it includes changed")
    if len(changes) > CHANGES_NAMED:
        changes[CHANGES_NAMED:] = [f"and {len(changes) - CHANGES_NAMED} more"]
    return ", ".join(changes) or "its object is not in the cache, or it preprocesses differently"
