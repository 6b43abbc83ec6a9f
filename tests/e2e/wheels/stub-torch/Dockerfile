# Small stand-ins for several releases of torch, each in /opt/VERSION, chosen by PYTHONPATH.
ARG BASE
FROM ${BASE}
COPY . /stub
RUN sh /stub/install.sh
