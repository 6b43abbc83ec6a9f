# The images. buildx reads this file too.

variable "PYTORCH_ROCM_ARCH" { default = "gfx90a;gfx942;gfx950" }
variable "BASE_IMAGE" { default = null }
variable "REPOSITORY" { default = "localhost/rocm-kernels" }
variable "COMMIT" { default = "" }

target "_common" {
  args   = { BASE_IMAGE = BASE_IMAGE, PYTORCH_ROCM_ARCH = PYTORCH_ROCM_ARCH }
  labels = { "org.opencontainers.image.revision" = COMMIT }
}

# The fat build: one library with code for every GPU.
target "image" {
  inherits = ["_common"]
  target   = "final"
  tags     = ["${REPOSITORY}:latest"]
  output   = ["type=docker"]
}

target "export-fat" {
  inherits = ["_common"]
  target   = "export"
}

# One small build for each GPU, in parallel.
target "export" {
  name     = "export-${sanitize(gfx)}"
  matrix   = { gfx = split(";", PYTORCH_ROCM_ARCH) }
  inherits = ["export-fat"]
  args     = { PYTORCH_ROCM_ARCH = gfx }
}
