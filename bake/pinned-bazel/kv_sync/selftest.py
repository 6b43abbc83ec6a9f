import subprocess
from pathlib import Path

import torch

from .core.protocol import PROTOCOL_VERSION

assert torch.ops.kv_sync.shard_of(1234) == 2, "checksum is not patched"
banner = subprocess.check_output(Path(__file__).parent / "core/registry_server", text=True)
assert banner.startswith(f"protocol {PROTOCOL_VERSION},")
