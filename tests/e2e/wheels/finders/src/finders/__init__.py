"""Finds native code."""

from __future__ import annotations

import six  # noqa: F401
