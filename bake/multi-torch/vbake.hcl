# One wheel for five versions of torch and three AMD GPUs. `scripts/demo` builds it, or from here:
#
#   vbake matrix --allow fs.read=../../containers

variable "TORCH" {
  description = "The versions of torch to build for"
  type        = list(string)
  default     = ["2.6", "2.7", "2.8", "2.9", "2.10"]
}

variable "PYTORCH_ROCM_ARCH" {
  description = "The GPUs to build for"
  default     = "gfx90a;gfx942;gfx950"
}

variable "BASE_IMAGE" {
  description = "Debian 12 with micromamba, in place of the Dockerfiles' public images"
  default     = null
}

target "env" {
  name    = "env-torch${replace(torch, ".", "")}"
  matrix  = { torch = TORCH }
  context = "../../containers/torch"
  args    = { TORCH = torch, BASE_IMAGE = BASE_IMAGE }
}

target "env-rocm" {
  context = "../../containers/rocm"
  args    = { BASE_IMAGE = BASE_IMAGE }
}

job "ops" {
  name      = "torch${replace(torch, ".", "")}"
  matrix    = { torch = TORCH }
  image     = "target:env-torch${replace(torch, ".", "")}"
  variant   = { torch = torch }
  inputs    = ["csrc", "build_plugin.sh"]
  run       = "sh build_plugin.sh"
  artifacts = ["build/libops.so"]
  memory    = "2g"
}

job "kernels" {
  name      = sanitize(gfx)
  matrix    = { gfx = split(";", PYTORCH_ROCM_ARCH) }
  image     = "target:env-rocm"
  variant   = { gfx = gfx }
  inputs    = ["hip"]
  env       = { GFX = gfx }
  run       = "sh hip/build.sh"
  artifacts = ["kernels.co"]
}

wheel "demo" {
  project = "."
  plugins = { "demo_ops/plugin" = ["ops", "kernels"] }
  loader  = "demo_ops/plugin/__init__.py"
  tag     = "manylinux"
  test    = "python -m demo_ops.selftest"
}
