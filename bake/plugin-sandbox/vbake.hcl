# A proxy for a vendor's plugin, and a launcher, in a folder that works wherever it is moved.

variable "WITH_ACME" {
  description = "Without the platform, the proxy is a stub and the vendor's SDK is not needed"
  type        = bool
  default     = true
}

variable "BASE_IMAGE" { default = null }

group "default" {
  targets = ["sandbox"]
}

target "env" {
  target = WITH_ACME ? "sdk" : "compiler"
  args   = { BASE_IMAGE = BASE_IMAGE }
}

job "sandbox" {
  image  = "target:env"
  inputs = ["src"]
  run    = <<-EOT
    gcc -O2 -fPIC -shared src/proxy.c -o libproxy.so ${WITH_ACME ? "-DWITH_ACME" : ""}
    gcc -O2 src/launcher.c -o launcher -L. -lproxy
  EOT
  artifacts = concat(
    [
      { from = "launcher", to = "bin/launcher", bundle = "lib" },
      { from = "libproxy.so", to = "lib/libproxy.so", runpath = "$ORIGIN" },
    ],
    # The proxy opens it at run time, so no file's NEEDED entries lead to it.
    WITH_ACME ? [
      { from = "/usr/local/lib/libacme_plugin.so", to = "lib/libacme_plugin.so", bundle = "lib" },
    ] : [],
  )
}

target "env-lock" {
  inherits = ["env"]
  target   = "uv"
}

# In no group, so it runs only as `vbake bake lock`, and looks again with `--rebuild lock`.
job "lock" {
  image     = "target:env-lock"
  inputs    = ["requirements.in"]
  run       = "uv pip compile --no-header requirements.in -o requirements.txt"
  artifacts = ["requirements.txt"]
  dest      = "locks"
}
