# From the root of the repository:
#   docker build -f deploy/Dockerfile -t rayirl:cpu .
#   docker build -f deploy/Dockerfile -t rayirl:cuda --build-arg TORCH=cu130 .
# torch's wheels bring their own CUDA, so one base image serves both.
FROM python:3.11-slim
ARG TORCH=cpu

# KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* && pip install --no-cache-dir uv
WORKDIR /opt/rayirl
COPY constraints.txt .
RUN uv pip install --system --no-cache --torch-backend "$TORCH" --constraint constraints.txt torch
COPY pyproject.toml README.md ./
COPY rayirl rayirl
RUN uv pip install --system --no-cache --constraint constraints.txt '.[server,minari,optuna]'

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://none \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" \
    NUMBA_CACHE_DIR=/tmp/numba NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the NVIDIA driver here, but does not add it to the library path.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
