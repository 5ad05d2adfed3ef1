# Your own Linux machines:  ray up deploy/local.yaml
# Fill in the addresses, the user and the key. Each machine needs sshd, rsync and curl. See docs/cluster.md.
cluster_name: apexq

provider:
  type: local
  head_ip: 192.0.2.10 # the machine with the GPU
  worker_ips: [192.0.2.11]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/apexq # Ray copies it to the head, so use one that opens these machines only

# Paths are relative to where `ray up` runs: the root of the checkout.
file_mounts:
  ~/.apexq/source/actors: actors
  ~/.apexq/source/apexq: apexq
  ~/.apexq/source/apexq_core: apexq_core
  ~/.apexq/source/learner: learner
  ~/.apexq/source/replay_server: replay_server
  ~/.apexq/source/deploy: deploy
  ~/.apexq/source/pyproject.toml: pyproject.toml
  ~/.apexq/source/constraints.txt: constraints.txt
  ~/.apexq/source/README.md: README.md
  ~/.apexq/source/LICENSE: LICENSE
  # ~/.apexq/secrets/wandb_key: ~/.wandb_key # for wandb_project
rsync_exclude: [__pycache__]

head_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh head
worker_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh worker

# Each node takes the address at which it was reached. Workers never join under Ray's autoscaler v2.
head_start_ray_commands:
  - test -d ~/.apexq/source || { echo 'Ray takes this new head for set up; run ray down, and then ray up' >&2; false; }
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh monitoring
  - >-
    RAY_enable_autoscaler_v2=0 AUTOSCALER_HEARTBEAT_TIMEOUT_S=10
    bash ~/.apexq/source/deploy/service.sh head --autoscaling-config=~/ray_bootstrap_config.yaml
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
  - apexq-job recover # add a bucket's URL, or a folder on another disk, and `apexq-job` copies its runs there
worker_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh worker --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
