# Builds a plugin in each of five containers that you already run, and then the project's own wheel.

variable "TORCH" {
  type    = list(string)
  default = ["2.6", "2.7", "2.8", "2.9", "2.10"]
}

variable "CONTAINER_PREFIX" { default = "fused_" }
variable "WHEEL_CONTAINER" { default = "${CONTAINER_PREFIX}${variant(TORCH[0])}" }

# Passed through to setup.py.
variable "COMPUTE_UNITS" { default = "npu910;npu910b" }

function "variant" {
  params = [torch]
  result = "torch${replace(torch, ".", "")}"
}

job "plugin" {
  name        = variant(torch)
  matrix      = { torch = TORCH }
  container   = "${CONTAINER_PREFIX}${variant(torch)}"
  fingerprint = "g++ --version && pip list --format=freeze"
  variant     = { torch = torch }
  inputs      = ["csrc", "build_plugin.sh"]
  run         = "sh build_plugin.sh"
  artifacts   = ["build/libfused.so"]
  dest        = "build/torch_plugin_variants/${variant(torch)}"
}

job "package" {
  container   = WHEEL_CONTAINER
  fingerprint = "pip list --format=freeze"
  inputs      = ["setup.py", "fused"]
  needs       = { "build/torch_plugin_variants" = "plugin" }
  env         = { COMPUTE_UNITS = COMPUTE_UNITS, SOURCE_DATE_EPOCH = "315532800" }
  run         = "python3 setup.py bdist_wheel"
  artifacts   = ["dist/*.whl"]
  dest        = "dist"
}

job "check" {
  name        = "check-${variant(torch)}"
  matrix      = { torch = TORCH }
  container   = "${CONTAINER_PREFIX}${variant(torch)}"
  fingerprint = "pip list --format=freeze"
  inputs      = []
  needs       = { dist = "package" }
  run         = "python3 -m zipfile -e dist/*.whl . && python3 -m fused.selftest"
}
