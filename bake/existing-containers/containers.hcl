# Images for containers.sh. A real project has its containers already.

variable "TORCH" { type = list(string) }
variable "CONTAINER_PREFIX" {}
variable "BASE_IMAGE" { default = null }

target "images" {
  name    = "torch${replace(torch, ".", "")}"
  matrix  = { torch = TORCH }
  context = "../../containers/torch"
  args    = { TORCH = torch, BASE_IMAGE = BASE_IMAGE }
  tags    = ["localhost/${CONTAINER_PREFIX}torch${replace(torch, ".", "")}"]
  output  = ["type=docker"]
}
