# From the root of the checkout:  docker build -f deploy/Dockerfile -t apexq .
# With --build-arg TORCH=cuda it can use a GPU. It holds no secret; deploy/service.sh generates them.
ARG BASE=debian:bookworm-slim
FROM $BASE
# KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 apexq \
    && install -d -o apexq -m 700 /secrets && install -d -o apexq /runs /data
USER apexq
COPY --chown=apexq . /opt/apexq
ARG TORCH=cpu
RUN APEXQ_TORCH=$TORCH PIP_NO_CACHE_DIR=1 bash /opt/apexq/deploy/install.sh head s3fs gcsfs
# With this file a Ray head does not ask the cloud metadata services where it runs.
RUN echo "{}" > ~/ray_bootstrap_config.yaml
# GKE mounts the GPU's driver here, and leaves it to the image to look.
ENV PATH=/home/apexq/.apexq/env/bin:$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /runs
CMD ["apexq", "--help"]
