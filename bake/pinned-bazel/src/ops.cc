#include <torch/library.h>

#include "checksum.h"
#include "device.h"

TORCH_LIBRARY(kv_sync, m) {
  m.def("shard_of", [](int64_t key) { return checksum(key) % device_count(); });
}
