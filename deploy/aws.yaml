# AWS:  pip install boto3 && ray up deploy/aws.yaml
# An on-demand GPU head and spot CPU workers. Only SSH is open to the internet. See docs/cluster.md.
# Fill in the two images for your region; Ray's default is too old for torch. To look them up:
#   aws ssm get-parameter --query Parameter.Value --name NAME
cluster_name: apexq
max_workers: 24
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # `ray down` deletes the disks too: fetch your runs first

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      # /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      ImageId: ami-FILL-IN
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, VolumeType: gp3}}
  worker:
    min_workers: 1
    max_workers: 24
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      # /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      ImageId: ami-FILL-IN
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 50, VolumeType: gp3}}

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
rsync_exclude: [__pycache__]

setup_commands: [] # Ray's default would install a nightly build
head_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh head boto3
worker_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh worker

head_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh monitoring
  - bash ~/.apexq/source/deploy/service.sh head --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh worker
