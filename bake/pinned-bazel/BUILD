genrule(
    name = "protocol",
    srcs = ["src/protocol.h"],
    outs = ["protocol.py"],
    cmd = "sed -n 's/^constexpr int \\(.*\\);/\\1/p' $< >$@",
)

cc_binary(
    name = "registry_server",
    srcs = ["src/protocol.h", "src/registry_server.cc"],
)

cc_binary(
    name = "_device.so",
    linkshared = True,
    deps = ["@torch_device//:device"],
)

# It calls the device library without linking it: the NEEDED entry comes later, for each torch.
cc_binary(
    name = "_ops.so",
    srcs = ["src/ops.cc"],
    linkshared = True,
    deps = ["@checksum", "@torch", "@torch_device//:headers"],
)
