# Google Cloud:  pip install google-api-python-client && ray up deploy/gcp.yaml
# Fill in the project and a bucket. A GPU head and spot CPU workers; no firewall rule is added. See docs/cluster.md.
cluster_name: apexq
max_workers: 24
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: your-project
  region: us-central1
  availability_zone: us-central1-a # the disks below name it too

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 1}
    node_config:
      machineType: g2-standard-16 # comes with one L4
      scheduling:
        - onHostMaintenance: TERMINATE
          automaticRestart: true # and then its jobs go on
      disks:
        - boot: true
          autoDelete: true # `ray down` deletes the disk
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  # Where the cloud refuses a type, the autoscaler takes the next by priority. None outlives its job.
  worker:
    priority: 1
    min_workers: 0
    max_workers: 24
    resources: {CPU: 16}
    node_config:
      machineType: t2d-standard-16
      scheduling:
        - provisioningModel: SPOT
          instanceTerminationAction: DELETE
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 50
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  on-demand: # so that the GPU does not idle when no spot machine is to be had
    priority: 0
    min_workers: 0
    max_workers: 1
    resources: {CPU: 16}
    node_config:
      machineType: t2d-standard-16
      disks: *disks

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
  - bash ~/.apexq/source/deploy/install.sh head google-api-python-client cryptography gcsfs
worker_setup_commands:
  - bash ~/.apexq/source/deploy/install.sh worker

head_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh monitoring
  - bash ~/.apexq/source/deploy/service.sh head --autoscaling-config=~/ray_bootstrap_config.yaml
  - apexq-job recover gs://FILL-IN/runs # for this cluster alone; `apexq-job` copies its runs there
  - bash ~/.apexq/source/deploy/service.sh at-boot
worker_start_ray_commands:
  - ray stop
  - bash ~/.apexq/source/deploy/service.sh worker
  - bash ~/.apexq/source/deploy/service.sh power-off
