# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build
# Gives the head one GPU. The host needs NVIDIA's container toolkit.
services:
  head:
    build:
      args: {TORCH: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
