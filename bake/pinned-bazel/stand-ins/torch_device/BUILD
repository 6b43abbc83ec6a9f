package(default_visibility = ["//visibility:public"])

cc_library(
    name = "headers",
    hdrs = ["device.h"],
)

cc_library(
    name = "device",
    srcs = ["device.cc"],
    alwayslink = True,
    deps = [":headers"],
)
