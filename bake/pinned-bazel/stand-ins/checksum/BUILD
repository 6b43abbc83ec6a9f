cc_library(
    name = "checksum",
    hdrs = ["checksum.h"],
    visibility = ["//visibility:public"],
)
