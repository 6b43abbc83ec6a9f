"""Limits how many compilers run at once, to a number that vbake changes while the job runs.

Slot N is a lock on byte N of one file. Such a lock lasts through `exec`, is not passed on to a
daemon that a compiler starts, and ends with its process however that ends.
"""

from __future__ import annotations

import fcntl
import time
from contextlib import suppress

from state import SCRATCH, read_json, write_json

COUNT = SCRATCH / "slots.json"
LOCKS = SCRATCH / "slots.lock"
# The byte before the slots. Only the process that has it polls, and the others sleep.
QUEUE = 0
# Well above the descriptors that make passes down for its jobserver.
LOWEST_DESCRIPTOR = 100
POLL_SECONDS = 0.02


def run_slots(arguments: list[str]) -> None:
    """Sets the number of slots, and ends once no compiler has one beyond it."""
    wanted = int(arguments[0])
    locks = open_locks()
    write_json(COUNT, wanted)
    fcntl.lockf(locks, fcntl.LOCK_EX, 0, wanted + 1)
    print(wanted)


def acquire() -> None:
    """Waits for a slot, which this process then keeps. A job with a fixed share has none."""
    if not COUNT.exists():
        return
    with suppress(OSError):
        locks = open_locks()
        fcntl.lockf(locks, fcntl.LOCK_EX, 1, QUEUE)
        try:
            while not any(try_slot(locks, slot) for slot in range(1, count() + 1)):
                time.sleep(POLL_SECONDS)
        finally:
            fcntl.lockf(locks, fcntl.LOCK_UN, 1, QUEUE)


def count() -> int:
    return int(read_json(COUNT) or 1)


def try_slot(locks: int, slot: int) -> bool:
    try:
        fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
    except (BlockingIOError, PermissionError):
        return False
    if slot <= count():
        return True
    # vbake has just taken it away.
    fcntl.lockf(locks, fcntl.LOCK_UN, 1, slot)
    return False


def open_locks() -> int:
    """A descriptor that stays open through `exec`."""
    with LOCKS.open("a") as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD, LOWEST_DESCRIPTOR)
