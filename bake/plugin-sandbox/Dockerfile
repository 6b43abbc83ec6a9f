ARG BASE_IMAGE=mambaorg/micromamba:debian12-slim

FROM ${BASE_IMAGE} AS compiler
USER root
RUN command -v g++ || { \
      apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*; \
    }

# Stands in for a vendor's packages: a plugin that needs a runtime, which needs firmware.
FROM compiler AS sdk
COPY vendor /tmp/vendor
WORKDIR /usr/local/lib
RUN build() { gcc -O2 -fPIC -shared "/tmp/vendor/$1.c" -Wl,-soname,"$2" -o "$2" $3; } \
 && build firmware libacme_firmware.so.2 \
 && build runtime libacme_runtime.so.1 ./libacme_firmware.so.2 \
 && build plugin libacme_plugin.so ./libacme_runtime.so.1 \
 && ln -s libacme_runtime.so.1 libacme_runtime.so && ldconfig

FROM compiler AS uv
ENV PATH=/opt/uv/bin:$PATH SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
RUN --mount=type=tmpfs,target=/tmp/mamba \
    micromamba create --yes --quiet --no-pyc --always-copy --root-prefix /tmp/mamba \
      --prefix /opt/uv --override-channels -c conda-forge python=3.11 uv
