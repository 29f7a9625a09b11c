# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p gpushare-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpushares.gpushare.dev
spec:
  group: gpushare.dev
  names:
    kind: GpuShare
    plural: gpushares
    singular: gpushare
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.memory
      name: Memory
      type: string
    - jsonPath: .spec.compute.requestPercent
      name: Request%
      type: integer
    - jsonPath: .spec.compute.limitPercent
      name: Limit%
      type: integer
    - jsonPath: .spec.compute.priority
      name: Priority
      type: string
    - jsonPath: .spec.gpus
      name: GPUs
      type: integer
    - jsonPath: .status.bounds
      name: Bounds
      priority: 1
      type: string
    - jsonPath: .spec.isolation
      name: Isolation
      priority: 1
      type: string
    - jsonPath: .status.grantedPods
      name: Granted
      type: integer
    - jsonPath: .status.updatedPods
      name: Updated
      type: integer
    - jsonPath: .status.waitingPods
      name: Waiting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'A part of a GPU. Pods ask for it with the label gpushare.dev/share: NAME.'
        properties:
          spec:
            description: |-
              What each pod that names this share gets, on each of its GPUs.
              Edits to memory and compute reach running pods, up to what each was charged at admission.
            properties:
              bounds:
                description: |-
                  None, Check or Mask: whether kernels and copies are kept within the pod's memory. Under
                  Check a stray access is dropped and fails the next call; under Mask it wraps, silently.
                  By default None, or Check for a sandbox, which cannot have None.
                maxLength: 16
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: bounds is not known; write None, Check or Mask
                  rule: self in ['None', 'Check', 'Mask']
              compute:
                default:
                  limitPercent: 100
                  priority: Normal
                  requestPercent: 0
                description: The pod's part of each GPU's time.
                properties:
                  limitPercent:
                    default: 100
                    description: Percent of one GPU's time that the pod may use at most. 100 lets it use all idle time.
                    nullable: false
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: limitPercent is text; write a whole number from 1 to 100, with no quotes or unit
                      rule: type(self) == int
                    - message: limitPercent is out of range; write a whole number from 1 to 100
                      rule: type(self) != int || self >= 1 && self <= 100
                  maxWait:
                    description: The longest that the pod's work should wait for the device, such as 20ms. A goal, from 2ms to 10s.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: maxWait is not a time from 2ms to 10s; write a whole number and ms or s, such as 20ms
                      rule: type(self) == string && self.matches(r'^(([2-9]|[1-9]\d{1,3}|10000)ms|([1-9]|10)s)$')
                  priority:
                    default: Normal
                    description: 'High, Normal or Low: who goes first, and who gets idle time. It never takes a request.'
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: priority is not known; write High, Normal or Low
                      rule: self in ['High', 'Normal', 'Low']
                  requestPercent:
                    default: 0
                    description: Percent of one GPU's time that is reserved at placement. 0 is best effort.
                    nullable: false
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: requestPercent is text; write a whole number from 0 to 100, with no quotes or unit
                      rule: type(self) == int
                    - message: requestPercent is out of range; write a whole number from 0 to 100
                      rule: type(self) != int || self >= 0 && self <= 100
                type: object
                x-kubernetes-validations:
                - message: requestPercent is above limitPercent; lower the request or raise the limit
                  rule: type(self.requestPercent) != int || type(self.limitPercent) != int || self.requestPercent <= self.limitPercent
              gpus:
                default: 1
                description: |-
                  How many GPUs, all on one node, each pod gets this much of. From 1 to 16. A sandbox
                  has one, unless it has multiGpu.
                nullable: false
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: gpus is text; write a whole number from 1 to 16, with no quotes or unit
                  rule: type(self) == int
                - message: gpus is out of range; write a whole number from 1 to 16
                  rule: type(self) != int || self >= 1 && self <= 16
              isolation:
                default: Process
                description: |-
                  Process: the pod has the driver and CUDA contexts of its own. Sandbox: it has no device and
                  no driver, and the node's broker runs its kernels, fenced.
                maxLength: 16
                type: string
                x-kubernetes-validations:
                - message: isolation is not known; write Process or Sandbox
                  rule: self in ['Process', 'Sandbox']
              memory:
                description: |-
                  The hard quota of GPU memory, CUDA contexts included, such as 10Gi. From 1Mi to 1Pi.
                  A sandbox pays for no context, and needs 32Mi.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: memory is not a number and a unit (Ki, Mi, Gi, Ti, Pi, k, M, G, T or P); write it like 4Gi or 512Mi
                  rule: size(string(self).trim()) <= 24 && string(self).trim().matches(r'^[-+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTPm])?$')
                - message: memory is not positive; write the memory that is needed, such as 4Gi
                  rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[-+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTPm])?$'') && !string(self).trim().matches(''^[^-]*[1-9]''))'
                - message: memory has no unit, so it would mean bytes; add Mi or Gi, as in 4096Mi
                  rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)$'') && string(self).trim().matches(''^[^-]*[1-9]'') && !quantity(string(self).trim()).isGreaterThan(quantity(''1048575'')))'
                - message: memory ends in m, which means thousandths of a byte; write Mi, as in 500Mi
                  rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)m$'') && string(self).trim().matches(''^[^-]*[1-9]''))'
                - message: memory is below the least quota, 1Mi; write a larger amount, such as 4Gi
                  rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTP])$'') && string(self).trim().matches(''^[^-]*[1-9]'') && !quantity(string(self).trim()).isGreaterThan(quantity(''1048575'')))'
                - message: memory is above the largest quota, 1Pi; write a smaller amount, such as 4Gi
                  rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTP])?$'') && string(self).trim().matches(''^[^-]*[1-9]'') && quantity(string(self).trim()).isGreaterThan(quantity(''1Pi'')))'
              placement:
                default:
                  policy: Pack
                description: Which GPUs the pods accept and prefer.
                properties:
                  models:
                    description: Only GPUs whose name has all the words of one of these, such as H100 or "A100 80GB".
                    items:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: a model is words of a GPU's name, such as H100 or 'A100 80GB'; list each model apart
                        rule: self.matches('^[ _-]*[A-Za-z0-9][A-Za-z0-9 _-]*$')
                    maxItems: 16
                    type: array
                  policy:
                    default: Pack
                    description: Pack fills GPUs and keeps whole ones free. Spread takes the GPUs with the fewest neighbours.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: policy is not known; write Pack or Spread
                      rule: self in ['Pack', 'Spread']
                type: object
              resizeCeiling:
                description: How far running pods may grow. It is what ResourceQuota charges them; GPUs hold no room for it.
                nullable: true
                properties:
                  memory:
                    description: The most that memory may become for a running pod. By default, memory itself.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: memory is not a number and a unit (Ki, Mi, Gi, Ti, Pi, k, M, G, T or P); write it like 4Gi or 512Mi
                      rule: size(string(self).trim()) <= 24 && string(self).trim().matches(r'^[-+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTPm])?$')
                    - message: memory is not positive; write the memory that is needed, such as 4Gi
                      rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[-+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTPm])?$'') && !string(self).trim().matches(''^[^-]*[1-9]''))'
                    - message: memory has no unit, so it would mean bytes; add Mi or Gi, as in 4096Mi
                      rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)$'') && string(self).trim().matches(''^[^-]*[1-9]'') && !quantity(string(self).trim()).isGreaterThan(quantity(''1048575'')))'
                    - message: memory ends in m, which means thousandths of a byte; write Mi, as in 500Mi
                      rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)m$'') && string(self).trim().matches(''^[^-]*[1-9]''))'
                    - message: memory is below the least quota, 1Mi; write a larger amount, such as 4Gi
                      rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTP])$'') && string(self).trim().matches(''^[^-]*[1-9]'') && !quantity(string(self).trim()).isGreaterThan(quantity(''1048575'')))'
                    - message: memory is above the largest quota, 1Pi; write a smaller amount, such as 4Gi
                      rule: '!(size(string(self).trim()) <= 24 && string(self).trim().matches(r''^[+]?(\d+\.?\d*|\.\d+)([KMGTP]i|[kMGTP])?$'') && string(self).trim().matches(''^[^-]*[1-9]'') && quantity(string(self).trim()).isGreaterThan(quantity(''1Pi'')))'
                  requestPercent:
                    description: The most that compute.requestPercent may become for a running pod. By default, the request itself.
                    nullable: false
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: requestPercent is text; write a whole number from 0 to 100, with no quotes or unit
                      rule: type(self) == int
                    - message: requestPercent is out of range; write a whole number from 0 to 100
                      rule: type(self) != int || self >= 0 && self <= 100
                type: object
              sandbox:
                description: Only with isolation Sandbox.
                nullable: true
                properties:
                  devicePolicy:
                    description: How a GPU is chosen for each kernel. By default, Balanced. Only with multiGpu.
                    maxLength: 16
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: devicePolicy is not known; write one of Balanced, RoundRobin, LeastBusy, LeastBytes, FastestSource, SlowestSource
                      rule: self in ['Balanced', 'RoundRobin', 'LeastBusy', 'LeastBytes', 'FastestSource', 'SlowestSource']
                  elastic:
                    description: The pod also borrows its node's idle GPUs, until others need them. Only with multiGpu.
                    nullable: true
                    type: boolean
                  kernelTimeout:
                    description: How long one kernel may run before it is stopped, from 100ms to 60s. By default, 10s.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: kernelTimeout is not a time from 100ms to 60s; write a whole number and ms or s, such as 10s
                      rule: type(self) == string && self.matches(r'^(([1-9]\d{2,3}|[1-5]\d{4}|60000)ms|([1-9]|[1-5]\d|60)s)$')
                  multiGpu:
                    description: |-
                      The program sees one device with the share's memory, and the broker spreads its kernels over
                      all of the pod's GPUs, which are of one model.
                    nullable: true
                    type: boolean
                type: object
            required:
            - memory
            type: object
            x-kubernetes-validations:
            - fieldPath: .resizeCeiling.memory
              message: resizeCeiling.memory is below memory; raise the ceiling (running pods keep their own), or remove it
              rule: '!has(self.resizeCeiling) || !has(self.resizeCeiling.memory) || !(size(string(self.memory).trim()) <= 24 && !string(self.memory).trim().matches(''[eE]'') && isQuantity(string(self.memory).trim()) && size(string(self.resizeCeiling.memory).trim()) <= 24 && !string(self.resizeCeiling.memory).trim().matches(''[eE]'') && isQuantity(string(self.resizeCeiling.memory).trim())) || !quantity(string(self.memory).trim()).isGreaterThan(quantity(string(self.resizeCeiling.memory).trim()))'
            - fieldPath: .resizeCeiling.requestPercent
              message: resizeCeiling.requestPercent is below compute.requestPercent; raise the ceiling (running pods keep their own), or remove it
              rule: '!has(self.resizeCeiling) || !has(self.resizeCeiling.requestPercent) || type(self.compute.requestPercent) != int || type(self.resizeCeiling.requestPercent) != int || self.compute.requestPercent <= self.resizeCeiling.requestPercent'
            - fieldPath: .gpus
              message: gpus is above 1, and a sandbox has one GPU; write 1, or set sandbox.multiGpu to true
              rule: self.isolation != 'Sandbox' || type(self.gpus) != int || type(1) != int || self.gpus <= 1 || has(self.sandbox) && has(self.sandbox.multiGpu) && self.sandbox.multiGpu
            - fieldPath: .bounds
              message: bounds is None, which a sandbox cannot have; write Check or Mask
              rule: self.isolation != 'Sandbox' || !has(self.bounds) || self.bounds != 'None'
            - fieldPath: .memory
              message: memory is too little for a sandbox; write 32Mi or more
              rule: self.isolation != 'Sandbox' || !(size(string(self.memory).trim()) <= 24 && !string(self.memory).trim().matches('[eE]') && isQuantity(string(self.memory).trim())) || quantity(string(self.memory).trim()).isGreaterThan(quantity('33554431'))
            - fieldPath: .sandbox
              message: sandbox is only for isolation Sandbox; write that isolation, or remove sandbox
              rule: '!has(self.sandbox) || self.isolation != ''Process'''
            - fieldPath: .sandbox
              message: devicePolicy is only for a virtual GPU; set multiGpu to true, or remove it
              rule: '!has(self.sandbox) || !has(self.sandbox.devicePolicy) || has(self.sandbox.multiGpu) && self.sandbox.multiGpu'
            - fieldPath: .sandbox
              message: elastic is only for a virtual GPU; set multiGpu to true, or remove it
              rule: '!has(self.sandbox) || !has(self.sandbox.elastic) || !self.sandbox.elastic || has(self.sandbox.multiGpu) && self.sandbox.multiGpu'
          status:
            description: Written by the operator.
            nullable: true
            properties:
              bounds:
                description: 'The bounds that new pods get: spec.bounds, or its default.'
                nullable: true
                type: string
              conditions:
                description: |-
                  Ready: some node's GPUs are large enough. UpToDate: no pod needs a restart to get the
                  present spec. Resized: no pod's resize is waiting.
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
              grantedPods:
                description: Pods that name this share and hold a part of a GPU.
                format: int64
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pods:
                default: 0
                description: Pods that name this share and have not ended.
                format: int64
                type: integer
              updatedPods:
                default: 0
                description: Those of them that have the present spec.
                format: int64
                type: integer
              waitingPods:
                description: Pods that name this share and have no node yet.
                format: int64
                type: integer
            required:
            - conditions
            - grantedPods
            - observedGeneration
            - waitingPods
            type: object
        required:
        - spec
        title: GpuShare
        type: object
        x-kubernetes-validations:
        - message: metadata.name must fit in a pod's label; shorten it to 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
