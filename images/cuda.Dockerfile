# A base image with the CUDA toolkit, for projects that compile CUDA code or load CUDA's libraries from the system.
# torch, TensorFlow and JAX bring those libraries in their wheels and do not need it. Choose it with
#
#   accelerators: {cuda: {image: {dockerfile: cuda}}}
#
# and choose another CUDA release with `base`, next to `dockerfile`.
ARG PYTHON_VERSION=3.12
ARG BASE=nvidia/cuda:12.8.1-cudnn-devel-ubuntu24.04

# Ubuntu packages one Python only, so the cell's comes from Python's own image. Its build for Debian 12 runs on any
# system with glibc 2.36 or newer.
ARG PYTHON_IMAGE=python:${PYTHON_VERSION}-slim-bookworm
FROM ${PYTHON_IMAGE} AS python

FROM ${BASE}
USER root
# The libraries that the standard library's extension modules load. Their package names differ between releases.
RUN set -e; \
    apt-get update -qq; \
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        ca-certificates libexpat1 libffi8 libncursesw6 libsqlite3-0 netbase openssl readline-common tzdata \
        $(apt-cache pkgnames libreadline8 | head -n 1); \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY --from=python /usr/local /usr/local
RUN ldconfig && python3 -c "import bz2, ctypes, lzma, sqlite3, ssl"

ENV LANG=C.UTF-8 NVIDIA_DRIVER_CAPABILITIES=compute,utility
