# Optimises a program with BOLT, from a stored profile or from newly recorded ones.

variable "STORED_URL" { default = "http://127.0.0.1:8000/trained.a82fe9059dbc36e4.fdata" }
variable "STORED_SHA256" { default = "ec8e0986eab8210f25b7a87f808e10621332d6502cab92b4872487bc51a55598" }

variable "PROFILE_URLS" {
  description = "In place of the stored profile: .fdata files and archives of perf data, joined by |"
  default     = ""
}

variable "BINARY_URL" {
  description = "An archive with the program that the profiles came from, in place of compiling it"
  default     = ""
}

variable "BINARY_NAME" { default = "collatz" }
variable "BASE_IMAGE" { default = null }

PROFILES = compact(split("|", PROFILE_URLS))
ORIGIN   = length(PROFILES) > 0 ? "new" : "stored"

group "default" {
  targets = ["optimize"]
}

target "env" {
  args = { BASE_IMAGE = BASE_IMAGE }
}

job "compile" {
  image     = "target:env"
  inputs    = ["collatz.cpp"]
  env       = { BINARY_NAME = BINARY_NAME }
  run       = "g++ -O2 -Wl,--emit-relocs collatz.cpp -o \"$BINARY_NAME\""
  artifacts = [BINARY_NAME]
}

source "released" {
  when = BINARY_URL != ""
  url  = BINARY_URL != "" ? BINARY_URL : null
}

source "stored" {
  url    = STORED_URL
  sha256 = STORED_SHA256
}

source "recorded" {
  name   = "recorded-${index}"
  matrix = { index = range(length(PROFILES)) }
  url    = PROFILES[index]
}

job "train" {
  image     = "target:env"
  inputs    = ["bolt.sh"]
  needs     = { bin = BINARY_URL != "" ? "released" : "compile" }
  env       = { BINARY_NAME = BINARY_NAME }
  run       = "bash bolt.sh train"
  artifacts = ["*.fdata"]
}

job "new" {
  name     = "convert-${index}"
  matrix   = { index = range(length(PROFILES)) }
  inherits = ["train"]
  needs    = { recorded = "recorded-${index}" }
  run      = "bash bolt.sh convert"
}

job "optimize" {
  inherits  = ["train"]
  needs     = { profiles = ORIGIN }
  env       = { ORIGIN = ORIGIN }
  run       = "bash bolt.sh optimize"
  artifacts = ["result/*"]
}
