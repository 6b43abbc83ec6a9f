# One of the stand-ins for torch, with a Python that can build wheels.
ARG BASE
FROM ${BASE}
ENV PATH=/opt/python/bin:$PATH PIP_CERT=/etc/ssl/certs/ca-certificates.crt
ARG PYTHON=3.11
RUN --mount=type=tmpfs,target=/tmp/mamba \
    micromamba create --yes --quiet --always-copy --root-prefix /tmp/mamba --prefix /opt/python \
      --override-channels -c conda-forge python=$PYTHON pip "setuptools<80" python-build git six
ARG TORCH
ENV PYTHONPATH=/opt/$TORCH
