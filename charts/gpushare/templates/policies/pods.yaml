{{- /* Here and not in the webhook, since annotations can be added until the pod starts. */}}
{{- $isCdi := "key.matches('(^|[.])cdi[.]k8s[.]io/') && object.metadata.?annotations[key].orValue('').matches('nvidia[.]com/|gpushare[.]dev/')" }}
{{- $cdiMessage := "a cdi.k8s.io/ annotation asks for a GPU beside the share; remove it, since gpushare adds the devices" }}
{{- /* CDI's, GKE's, NRI's and CRI-O's. They can name a device by its numbers, so any value is refused. */}}
{{- $addsDevice := "key.matches('(^|[.])(cdi[.]k8s|devices[.]gke)[.]io/|devices[.](noderesource[.]dev|nri[.]io)/|^io[.]kubernetes[.]cri-o[.]Devices')" }}
{{- $deviceMessage := "an annotation asks the runtime for a device, and a sandbox may have none; remove it, or use isolation Process" }}
{{- /* Of Kubernetes' 256 KiB, the rest is kept for the operator's, or a tenant could keep its pod from moving. */}}
{{- $leavesSpace := "object.metadata.?annotations.orValue({}).map(key, size(key) + size(bytes(object.metadata.annotations[key]))).sum() <= 245760" }}
{{- $spaceMessage := "a shared pod's annotations may come to 240 KiB; shorten them" }}
{{ include "gpushare.policy" (list . "new-pods" "Deny") }}
spec:
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  variables:
    - name: pod
      expression: object
    {{- include "gpushare.spellingVariables" . | nindent 4 }}
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - expression: >-
        variables.labelled || variables.containers.all(c,
          dyn(c).?resources.?limits.orValue({}).all(name, !name.startsWith('gpushare.dev/') ||
            (name == 'gpushare.dev/broker' && request.namespace == '{{ .Release.Namespace }}')))
      message: >-
        gpushare.dev/ resources are set by gpushare; remove them, and add the label
        gpushare.dev/share with the name of a GpuShare
    - expression: >-
        !variables.labelled || variables.containers.all(c,
          !dyn(c).?resources.?limits['gpushare.dev/broker'].hasValue())
      message: gpushare.dev/broker is only for gpushare's broker; remove it
    {{- range list "grant" "hold" }}
    - expression: >-
        !object.metadata.?annotations['gpushare.dev/{{ . }}'].hasValue()
      message: the annotation gpushare.dev/{{ . }} is set by gpushare's scheduler; remove it
    {{- end }}
    - expression: >-
        !object.metadata.?annotations['gpushare.dev/move'].hasValue()
      message: only a running pod can be asked to move; remove the annotation gpushare.dev/move
    - expression: >-
        !variables.labelled || {{ $leavesSpace }}
      message: {{ $spaceMessage }}
    {{- include "gpushare.spellingRules" . | nindent 4 }}
    - expression: >-
        !variables.labelled || !object.metadata.?annotations.orValue({}).exists(key,
          {{ $isCdi }})
      message: {{ $cdiMessage }}
    - expression: >-
        !{{ include "gpushare.isSandbox" . }} ||
          !object.metadata.annotations.exists(key, {{ $addsDevice }})
      message: {{ $deviceMessage }}
    - expression: >-
        !variables.labelled || object.spec.?nodeName.orValue('') == ''
      message: >-
        spec.nodeName would skip the choice of a GPU; remove it, and use a nodeSelector on
        kubernetes.io/hostname
    - expression: >-
        !variables.labelled || (object.spec.?schedulerName.orValue('') == 'gpushare' &&
          object.metadata.?annotations['gpushare.dev/request'].hasValue())
      message: >-
        the pod has the label gpushare.dev/share, but gpushare's webhook did not see it or another
        webhook undid its work; check the cluster's MutatingWebhookConfigurations
{{ include "gpushare.policy" (list . "pod-updates" "Deny") }}
spec:
  matchConstraints:
    # It matches the old object or the new, and spares all other pods' updates.
    objectSelector:
      matchExpressions:
        - {key: gpushare.dev/share, operator: Exists}
    resourceRules:
      # An update of the status can change labels and annotations too.
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status]}
  variables:
    - name: labels
      expression: >-
        ({{ include "gpushare.changedKeys" "labels" }}).filter(key, key.startsWith('gpushare.dev/'))
    - name: changed
      expression: {{ include "gpushare.changedKeys" "annotations" | quote }}
    # A first grant comes only with the node's name, in a Binding, and it stays until the pod goes.
    - name: allowed
      expression: >-
        request.userInfo.username != '{{ include "gpushare.operatorUser" . }}' ? [] :
          ['gpushare.dev/hold', 'gpushare.dev/retry', 'gpushare.dev/move-status'] +
          ['gpushare.dev/move'].filter(key, !object.metadata.?annotations[key].hasValue()) +
          ['gpushare.dev/grant'].filter(key,
            object.metadata.?annotations[key].hasValue() && oldObject.metadata.?annotations[key].hasValue())
    - name: ours
      expression: variables.changed.filter(key, key.startsWith('gpushare.dev/') && !(key in variables.allowed))
    - name: annotations
      expression: variables.ours.filter(key, key != 'gpushare.dev/move')
  validations:
    # A move takes room that is nobody's, and perhaps the broker's memory, so it is not a tenant's to ask for.
    - expression: >-
        !('gpushare.dev/move' in variables.ours) ||
          authorizer.group('').resource('pods').check('patch').allowed()
      message: only those who may patch pods in every namespace may move one; ask an administrator
    - expression: >-
        variables.changed.all(key, key.startsWith('gpushare.dev/') || !object.metadata.?annotations[key].hasValue()) ||
          {{ $leavesSpace }}
      message: {{ $spaceMessage }}
    - expression: >-
        !variables.changed.exists(key, {{ $isCdi }})
      message: {{ $cdiMessage }}
    - expression: >-
        !{{ include "gpushare.isSandbox" . }} ||
          !variables.changed.exists(key, {{ $addsDevice }})
      message: {{ $deviceMessage }}
    {{- range list "label" "annotation" }}
    - expression: size(variables.{{ . }}s) == 0
      messageExpression: >-
        'the {{ . }} ' + variables.{{ . }}s[0] +
        ' cannot be added, changed or removed; edit the GpuShare, or recreate the pod'
    {{- end }}
{{ include "gpushare.policy" (list . "pod-status" "Deny") }}
spec:
  # A pod that is called ended gives up its room and its charge while it still runs. A nominated
  # node keeps slots from others, and our conditions tell of the audit.
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: gpushare.dev/share, operator: Exists}
    resourceRules:
      - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/status]}
  matchConditions:
    - name: not-a-kubelet
      expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
  validations:
    - expression: >-
        (object.?status.?phase == oldObject.?status.?phase &&
          object.?status.?nominatedNodeName == oldObject.?status.?nominatedNodeName &&
          object.?status.?conditions.orValue([]).filter(c, c.type.startsWith('gpushare.dev/')) ==
            oldObject.?status.?conditions.orValue([]).filter(c, c.type.startsWith('gpushare.dev/'))) ||
        {{ include "gpushare.mayClusterWide" . }}
      message: >-
        a shared pod's phase, nominatedNodeName and gpushare.dev/ conditions are written by the
        cluster; to end the pod, delete it
{{ include "gpushare.policy" (list . "bindings" "Deny") }}
spec:
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings]}
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != '{{ include "gpushare.operatorUser" . }}'
  validations:
    # The API server copies both to the pod.
    - expression: >-
        [object.metadata.?labels.orValue({}), object.metadata.?annotations.orValue({})].all(keys,
          keys.all(key, !key.startsWith('gpushare.dev/')))
      message: only gpushare's scheduler may put gpushare.dev/ labels or annotations in a Binding; remove them
