# A Bazel build in two legs. The torch leg is on only if its sibling checkout is there.

variable "TORCH" {
  type    = list(string)
  default = ["2.6", "2.10"]
}

variable "BASE_IMAGE" { default = null }
variable "BAZEL_FLAGS" { default = "" }
variable "DEVICE_CHECKOUT" { default = "../torch_device" }
variable "CHECKSUM_REPOSITORY" { default = "http://127.0.0.1:8000/checksum" }

variable "CHECKSUM_OVERRIDE" {
  description = "A patched checkout of checksum, to use in place of the pinned commit"
  default     = ""
}

WITH_TORCH = fileexists("${DEVICE_CHECKOUT}/revision.bzl")
FETCH      = CHECKSUM_OVERRIDE == ""

function "pinned" {
  params = [name]
  result = regex("(?m)^${name} = \"([0-9a-f]+)\"", file("${DEVICE_CHECKOUT}/revision.bzl"))[0]
}

group "default" {
  targets = ["core", "kv-sync"]
}

target "env" {
  context = "../../containers/torch"
  target  = "bazel"
  args    = { BASE_IMAGE = BASE_IMAGE, BAZEL_VERSION = trimspace(file(".bazelversion")) }
}

target "env-torch" {
  name     = "env-torch${replace(torch, ".", "")}"
  matrix   = { torch = TORCH }
  inherits = ["env"]
  target   = "torch-bazel"
  args     = { TORCH = torch }
}

source "device" {
  when = WITH_TORCH
  path = DEVICE_CHECKOUT
}

source "checksum" {
  when    = WITH_TORCH
  url     = FETCH && WITH_TORCH ? "${CHECKSUM_REPOSITORY}/archive/${pinned("CHECKSUM_COMMIT")}.tar.gz" : null
  sha256  = FETCH && WITH_TORCH ? pinned("CHECKSUM_SHA256") : null
  path    = FETCH ? null : CHECKSUM_OVERRIDE
  strip   = FETCH ? 1 : 0
  patches = FETCH ? ["patches/*.patch"] : []
}

job "core" {
  image     = "target:env"
  inputs    = [".bazelrc", "WORKSPACE", "BUILD", "src", "stubs"]
  env       = { BAZEL_FLAGS = BAZEL_FLAGS }
  run       = "bazel build $BAZEL_FLAGS //:protocol //:registry_server"
  artifacts = ["bazel-bin/protocol.py", "bazel-bin/registry_server"]
  caches    = [{ path = "/cache", id = "bazel" }]
  network   = "none"
  disk      = "2g"
}

job "ops" {
  name     = "torch${replace(torch, ".", "")}"
  matrix   = { torch = TORCH }
  inherits = ["core"]
  when     = WITH_TORCH
  image    = "target:env-torch${replace(torch, ".", "")}"
  variant  = { torch = torch }
  needs    = { "deps/checksum" = "checksum", "deps/torch_device" = "device" }
  run      = "bazel build $BAZEL_FLAGS //:_ops.so //:_device.so"
  artifacts = [
    { from = "bazel-bin/_device.so", soname = "libdevice_${sanitize(torch)}.so" },
    {
      from       = "bazel-bin/_ops.so"
      strip      = true
      runpath    = "$ORIGIN"
      add-needed = ["libdevice_${sanitize(torch)}.so"]
      unresolved = ["libdevice_*", "device_*"]
    },
  ]
}

wheel "kv-sync" {
  when    = WITH_TORCH
  files   = { "kv_sync/core" = "core" }
  plugins = { "kv_sync/plugin" = "ops" }
  loader  = "kv_sync/plugin/__init__.py"
  layout  = "suffix"
  select  = "floor"
  test    = "python -m kv_sync.selftest"
}
