# A cluster on AWS. Fill in the region, ImageId and Python's version, then `make wheel` and `ray up cluster.yaml`.
# See docs/guides/clusters.md.
cluster_name: causalarena
auth_mode: token
max_workers: 24
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # a stopped node's disk would still be billed

auth:
  ssh_user: ubuntu

# The wheel is built from this checkout, so the nodes run the driver's code. Put your own packages' wheels beside it.
file_mounts:
  ~/causalarena/dist: dist
  ~/causalarena/constraints.txt: constraints.txt

# Every list is written out: Ray's defaults install a nightly build and open the dashboard to the network.
initialization_commands: []
# These run again on each `ray up`, when `python3` is that of ~/env, which has no pip.
setup_commands:
  - &get_uv test -x ~/uv/bin/uv || python3 -m pip install --target ~/uv uv==0.14.0
  # The minor version must be your own. The patch is named because Ray needs the same one on every node.
  - &make_env V=3.11.13; ~/env/bin/python -V | grep -qx "Python $V" || ~/uv/bin/uv venv --clear --python $V ~/env
  - &activate grep -q env/bin/activate ~/.bashrc || echo 'source ~/env/bin/activate' >> ~/.bashrc
head_setup_commands:
  # These nodes need no CUDA libraries. No node needs XGBoost's NCCL, which would overwrite torch's.
  - &install_for_cpu >-
    echo nvidia-nccl-cu12 | ~/uv/bin/uv pip install --python ~/env --excludes - --torch-backend cpu
    --constraint ~/causalarena/constraints.txt --reinstall-package causalarena ~/causalarena/dist/*.whl boto3
worker_setup_commands:
  - *install_for_cpu
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it only drives, so that no estimator can bring it down
    node_config:
      InstanceType: m7i.xlarge
      # Ray's default image is too old for torch's wheels. This prints your region's id of one with NVIDIA's driver:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
      #     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # It must be the id itself. The head starts the other nodes, and its role may not read such parameters.
      ImageId: &image ami-FILL-IN
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 32}
    node_config:
      InstanceType: c7a.8xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    labels: {causalarena/reserved-for: gpu}  # so that fits on CPUs never rent one of these
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
    # A node type's own list replaces both setup_commands and worker_setup_commands.
    worker_setup_commands:
      - *get_uv
      - *make_env
      - *activate
      - >-
        echo nvidia-nccl-cu12 | ~/uv/bin/uv pip install --python ~/env --excludes -
        --constraint ~/causalarena/constraints.txt --reinstall-package causalarena ~/causalarena/dist/*.whl
