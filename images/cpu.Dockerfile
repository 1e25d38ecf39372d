# A base image with Debian packages added. `image.apt` builds this file, and so does a source build that needs a
# compiler. mlmatrix puts the cell's wheels, its runner and the project on top.
ARG PYTHON_VERSION=3.12
ARG BASE=python:${PYTHON_VERSION}-slim
FROM ${BASE}

ARG APT=""
USER root
RUN set -ef; \
    if [ -n "${APT}" ]; then \
        apt-get update -qq; \
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends ${APT}; \
        set +f; \
        rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb; \
    fi
