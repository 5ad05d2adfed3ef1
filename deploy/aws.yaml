# AWS:  pip install boto3 && ray up deploy/aws.yaml
# An on-demand GPU head and spot CPU workers. Only SSH is open to the internet. See docs/cluster.md.
# Fill in a bucket, and the two images for your region; Ray's default is too old for torch. To look them up:
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --name NAME
cluster_name: apexq
max_workers: 24
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # one, as traffic between zones is billed
  cache_stopped_nodes: false # `ray down` deletes the disks too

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
  # Where the cloud refuses a type, the autoscaler takes the next by priority. None outlives its job.
  worker:
    priority: 2
    min_workers: 0
    max_workers: 24
    resources: {CPU: 16}
    node_config: &spot
      InstanceType: c7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      # /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      ImageId: &ubuntu ami-FILL-IN
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 50, VolumeType: gp3}}
  other-spot:
    priority: 1
    min_workers: 0
    max_workers: 24
    resources: {CPU: 16}
    node_config: {<<: *spot, InstanceType: m7a.4xlarge}
  on-demand: # so that the GPU does not idle when no spot machine is to be had
    priority: 0
    min_workers: 0
    max_workers: 1
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      InstanceInitiatedShutdownBehavior: terminate
      ImageId: *ubuntu
      BlockDeviceMappings: *disk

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

setup_commands: [] # Ray's default would install a nightly build
head_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh head boto3 s3fs
worker_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh worker

head_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh monitoring
  - bash ~/.apexq/source/deploy/service.sh head --autoscaling-config=~/ray_bootstrap_config.yaml
  - apexq-job recover s3://FILL-IN/runs # for this cluster alone; `apexq-job` copies its runs there
  - bash ~/.apexq/source/deploy/service.sh at-boot
worker_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh worker
  - bash ~/.apexq/source/deploy/service.sh power-off
