# An on-demand head and spot GPU nodes on AWS, for Ray's cluster launcher:
#   ray up cluster/aws.yaml && ray dashboard cluster/aws.yaml
# Replace REGISTRY, AMI_ID (one with Docker and NVIDIA's driver) and INSTANCE_PROFILE (with access to your bucket).
cluster_name: seqrec
auth_mode: token  # `ray up` copies your token to every node
max_workers: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/seqrec-dist:0.2.0
  container_name: seqrec
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver and no worker
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: AMI_ID
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}]
  gpu:
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: AMI_ID
      IamInstanceProfile: {Name: INSTANCE_PROFILE}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}]

# The image has everything.
setup_commands: []
head_setup_commands: []

# The launcher's default opens the dashboard on every interface. Here it is reached only through the SSH tunnel.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
