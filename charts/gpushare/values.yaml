# One image holds the operator, the device plugin, the broker and the libraries that pods load.
image:
  repository: gpushare
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

imagePullSecrets: []

# The operator's pods, which also hold the scheduler. All admit pods, and one places them.
operator:
  replicas: 2
  # error, warn, info or debug.
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}

# A stock kube-scheduler, which places only pods that name a GpuShare.
scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Defaults to the cluster's version, less any vendor's suffix.
    tag: ""
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# Has cert-manager issue the webhook's certificate, in place of the operator.
certManager:
  enabled: false

# What happens to a pod that its node finds in breach of its grant. Every breach is reported.
audit:
  # Evict for these: OverQuota, NotEnforced (it uses a GPU without the shim), both or neither.
  evict: [OverQuota]
  # How long a breach must last first.
  gracePeriod: 2m

# On each node labelled gpushare.dev/enabled=true. See docs/nodes.md.
devicePlugin:
  # How many pods may share one GPU, 1 to 1000.
  slotsPerGpu: 48
  # Where NVIDIA's driver is on a node that has no NVIDIA CDI spec.
  # Empty tries /, /run/nvidia/driver (GPU Operator) and /home/kubernetes/bin/nvidia (GKE).
  driverRoot: ""
  # The kubelet's directory, which holds device-plugins/.
  kubeletDir: /var/lib/kubelet
  # One of the directories where the container runtime reads CDI specs.
  cdiDir: /var/run/cdi
  # Where the shims and the pods' directories are kept. Do not change it while shared pods run.
  stateDir: /var/lib/gpushare
  # error, warn, info or debug.
  logLevel: info
  # A CPU limit would delay the daemon that paces every pod on the node.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  priorityClassName: system-node-critical
  # GPU nodes are usually tainted, and the label already chooses the nodes.
  tolerations:
    - operator: Exists

# Shares with isolation Sandbox. See docs/nodes.md.
sandbox:
  # Runs a broker beside each device plugin. Without one, sandboxes stay Pending.
  enabled: true
  # Lets sandboxes and Process pods be on one GPU at once. Requests then hold only within each kind.
  mixWithProcess: false
  # Moves sandboxes within a node when a pod waits only because its room is fragmented.
  defragment: true
  # How much memory, such as 8Gi, the sandboxes that are moved to a node's CPUs may hold in all.
  # It is the broker's own, so add it to the request below. Empty allows no such move.
  cpuMemory: ""
  # The broker's. It launches every sandbox's kernels and compiles their PTX, so a CPU limit slows
  # them all, and reaching a memory limit restarts them all.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Simulated GPUs on every enabled node in place of its own, as MODEL[:COUNT], such as h100:2.
simulate: ""

# The live figures in `kubectl gpushare top` and `explain`.
usage:
  # The groups that may ask for them, each caller for the pods that it can read. [] allows none.
  readers: ["system:authenticated"]

# See docs/monitoring.md. The first two need the Prometheus Operator's CRDs.
monitoring:
  podMonitor:
    enabled: false
    # What your Prometheus selects by. For kube-prometheus-stack, {release: ITS_RELEASE}.
    labels: {}
    interval: 30s
  # The alerts in files/alerts.yaml.
  rules:
    enabled: false
    labels: {}
  # files/dashboard.json, in a ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    # One that the sidecar watches. Defaults to the release's.
    namespace: ""
