# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p gpushare-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpushare.dev
spec:
  group: gpushare.dev
  names:
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.gpus[0].model
      name: Model
      type: string
    - jsonPath: .status.gpuCount
      name: GPUs
      type: integer
    - jsonPath: .status.memorySummary
      name: Granted
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .spec.simulated
      name: Simulated
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.driverVersion
      name: Driver
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The GPUs of the node of the same name, and what is granted on each.
        properties:
          spec:
            description: What the node has. Written by its device plugin.
            properties:
              cpuBytes:
                description: 'The memory that sandboxes which are moved to the node''s CPUs may hold in all. Absent: none may be.'
                format: int64
                nullable: true
                type: integer
              driverVersion:
                description: The version of NVIDIA's driver.
                type: string
              gpus:
                description: The node's GPUs. Pods are placed on those that have no fault and are not cordoned.
                items:
                  properties:
                    allocatableBytes:
                      description: 'The memory that can be granted: the total, less what the driver reserves.'
                      format: int64
                      minimum: 0.0
                      type: integer
                    fault:
                      description: 'Why no pod is placed on it: Xid, Lost, MigEnabled or OtherPlugin.'
                      nullable: true
                      properties:
                        message:
                          description: What happened, and what to do.
                          type: string
                        reason:
                          description: One word, for programs.
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    index:
                      description: NVML's index, which can change when the node restarts.
                      format: int32
                      minimum: 0.0
                      type: integer
                    links:
                      description: The indexes of the GPUs that it reaches by NVLink, directly or through a switch.
                      items:
                        format: int32
                        type: integer
                      maxItems: 64
                      type: array
                    model:
                      description: The product name.
                      type: string
                    moves:
                      description: False where the node's plugin or running broker is too old for moves and multiGpu.
                      type: boolean
                    recalled:
                      description: True once the node has seen that this GPU is cordoned, and no elastic sandbox has it on loan.
                      type: boolean
                    sandboxes:
                      description: |-
                        Absent while it takes no sandboxes, as when the node's broker is not running. Apart: it
                        takes them or Process pods, but not both at once. Mixed: it takes both.
                      nullable: true
                      type: string
                    slots:
                      description: How many pods may share the GPU.
                      format: int32
                      minimum: 0.0
                      type: integer
                    totalBytes:
                      description: All of the GPU's memory.
                      format: int64
                      minimum: 0.0
                      type: integer
                    uuid:
                      description: The GPU's identity, as nvidia-smi -L prints it.
                      pattern: ^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                      type: string
                  required:
                  - allocatableBytes
                  - index
                  - model
                  - slots
                  - totalBytes
                  - uuid
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - uuid
                x-kubernetes-list-type: map
              pods:
                description: Only the pods of which the node has something to tell the operator.
                items:
                  description: Here and not on the pod, where a tenant could write it.
                  properties:
                    breach:
                      description: 'What the audit has found: OverQuota, NotEnforced or OverLimit.'
                      nullable: true
                      properties:
                        message:
                          description: What happened, and what to do.
                          type: string
                        reason:
                          description: One word, for programs.
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    breachSeconds:
                      default: 0
                      description: How long the node has seen that breach without a break, at least. It rises in coarse steps.
                      format: int64
                      type: integer
                    moved:
                      description: How the move that the pod's grant orders has ended.
                      nullable: true
                      properties:
                        arrived:
                          description: 'True: the sandbox holds nothing where it was. False: it is still there, and will not arrive.'
                          type: boolean
                        message:
                          description: What the move took, or why it failed.
                          type: string
                        revision:
                          description: The revision of that grant.
                          format: int64
                          type: integer
                      required:
                      - arrived
                      - message
                      - revision
                      type: object
                    shrunkAtRevision:
                      description: The revision of a grant that shrank the pod's quota, once its use is within the new one.
                      format: int64
                      nullable: true
                      type: integer
                    uid:
                      description: The pod's UID.
                      type: string
                  required:
                  - uid
                  type: object
                maxItems: 4096
                type: array
              simulated:
                description: Whether the GPUs are simulated.
                type: boolean
              warnings:
                description: |-
                  What is amiss in the node's set-up: BrokerDown, CdiOff, CdiUnknown, GpusExposed or
                  UnknownExports. Absent until the plugin has looked.
                items:
                  properties:
                    message:
                      description: What happened, and what to do.
                      type: string
                    reason:
                      description: One word, for programs.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                maxItems: 16
                nullable: true
                type: array
            required:
            - driverVersion
            - gpus
            - simulated
            type: object
          status:
            description: 'What is granted. Written by the operator, as a report: placement never reads it.'
            nullable: true
            properties:
              conditions:
                description: |-
                  Ready: the node lists a usable GPU, and every grant is backed by one. Healthy: no GPU has a fault.
                  Drained, only with a cordon: no pod is left on those GPUs, or has one on loan.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              cpuGrantedBytes:
                description: The sum of the memory quotas of the sandboxes on the CPU.
                format: int64
                nullable: true
                type: integer
              gpuCount:
                description: The length of spec.gpus.
                format: int64
                type: integer
              gpus:
                description: The grants on each GPU of spec.gpus.
                items:
                  properties:
                    brokerBytes:
                      description: What is set aside for the broker while it has a sandbox, besides grantedBytes.
                      format: int64
                      nullable: true
                      type: integer
                    grantedBytes:
                      description: The sum of its pods' memory quotas.
                      format: int64
                      minimum: 0.0
                      type: integer
                    grantedPercent:
                      description: The sum of its pods' compute requests.
                      format: int64
                      type: integer
                    pods:
                      description: Pods that hold a grant on it. One that is moving counts on both of its GPUs.
                      format: int64
                      type: integer
                    sandboxes:
                      description: Those of them that are sandboxes.
                      format: int64
                      nullable: true
                      type: integer
                    uuid:
                      description: The GPU's identity.
                      pattern: ^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                      type: string
                  required:
                  - grantedBytes
                  - grantedPercent
                  - pods
                  - uuid
                  type: object
                type: array
              memorySummary:
                description: Granted and allocatable memory over all GPUs, for people to read. The broker's counts as granted.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pods:
                description: Pods that hold a grant on this node.
                format: int64
                type: integer
            required:
            - conditions
            - gpuCount
            - gpus
            - memorySummary
            - observedGeneration
            - pods
            type: object
        required:
        - spec
        title: GpuNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
