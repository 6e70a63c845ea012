# docker build --target controller, or --target job. See docs/install.md.
ARG BASE=python:3.11-slim

FROM ${BASE} AS base
ENV PYTHONUNBUFFERED=1
# ssh refuses to run for a user that /etc/passwd does not know.
RUN groupadd --gid 2000 reconciler && useradd --uid 2000 --gid 2000 --create-home reconciler
ENTRYPOINT ["reconciler"]

FROM base AS builder
ENV PIP_CONSTRAINT=/etc/constraints.txt PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
COPY constraints.txt /etc/constraints.txt

FROM builder AS wheel
WORKDIR /source
COPY pyproject.toml README.md ./
# reconciler/schemas and reconciler/manifests are links to these two.
COPY schemas schemas
COPY manifests manifests
COPY reconciler reconciler
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM builder AS job
# GKE mounts the node's driver here, and relies on the image to look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
# On a GPU the quantizer runs Triton kernels, whose launcher is compiled at first use.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
# In a layer of its own, since it is gigabytes that a change of our code should not push again.
RUN pip install torch llmcompressor
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(echo /wheel/*.whl)[quantize]"
USER 2000

FROM builder AS slimmed
COPY scripts/slim_image.py /slim_image.py
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    python -m venv --without-pip /opt/reconciler \
    && pip --python /opt/reconciler/bin/python install --no-compile "$(echo /wheel/*.whl)[gateway]" \
    && /opt/reconciler/bin/python /slim_image.py

# It also runs the gateway, `reconciler fetch` and `reconciler mirror`.
FROM base AS controller
ENV PATH=/opt/reconciler/bin:$PATH
# Otherwise each thread keeps a heap of its own.
ENV MALLOC_ARENA_MAX=1
# Debian's git depends on Perl, for commands that the controller never runs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* /usr/share/perl /usr/lib/*/perl /usr/lib/*/libperl.so* \
       /usr/share/man /usr/share/locale /usr/share/doc/*/changelog* /var/cache/debconf/*-old
COPY --from=slimmed /opt/reconciler /opt/reconciler
USER 2000
