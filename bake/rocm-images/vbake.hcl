# What vbake adds: each export is checked against the GPUs that it is meant for, and packed.

group "default" {
  targets = ["image", "per-gpu", "all-gpus"]
}

target "toolchain" {
  target = "toolchain"
  args   = { BASE_IMAGE = BASE_IMAGE }
}

job "fat" {
  image     = "target:toolchain"
  inputs    = []
  needs     = { "." = "export-fat" }
  variant   = { gfx = split(";", PYTORCH_ROCM_ARCH) }
  run       = "true"
  artifacts = ["libkernels.so"]
}

job "thin" {
  name     = sanitize(gfx)
  matrix   = { gfx = split(";", PYTORCH_ROCM_ARCH) }
  inherits = ["fat"]
  needs    = { "." = "export-${sanitize(gfx)}" }
  variant  = { gfx = gfx }
}

wheel "per-gpu" {
  plugins = { "rocm_kernels/plugin" = "thin" }
  loader  = "rocm_kernels/plugin/__init__.py"
  dest    = "dist/per-gpu"
}

wheel "all-gpus" {
  inherits = ["per-gpu"]
  plugins  = { "rocm_kernels/plugin" = "fat" }
  dest     = "dist/all-gpus"
}
