{{- $name := include "gpushare.name" . }}
{{- $labels := dict "root" . "component" "operator" }}
{{- $cluster := semver .Capabilities.KubeVersion.Version }}
{{- $clusterVersion := printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch }}
{{- $audit := .Values.audit }}
{{- range $audit.evict }}
  {{- if not (has . (list "OverQuota" "NotEnforced")) }}
    {{- fail (printf "audit.evict has %v; list OverQuota, NotEnforced, both or neither" .) }}
  {{- end }}
{{- end }}
{{- if not (regexMatch "^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?;$" (printf "%v;" ($audit.gracePeriod | default 0))) }}
  {{- fail (printf "audit.gracePeriod is %v; write a time with its unit, such as 90s or 2m" $audit.gracePeriod) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpushare.labels" $labels | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # For the webhook's Service to learn of a ready pod before an old one goes, or Helm returns.
  minReadySeconds: 3
  selector:
    matchLabels: {{- include "gpushare.selectorLabels" $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpushare.labels" $labels | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: operator
        checksum/scheduler: {{ include (print .Template.BasePath "/scheduler.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}-operator
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") .Values.operator.nodeSelector | toYaml | nindent 8 }}
      tolerations: {{- toYaml .Values.operator.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.operator.affinity | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "gpushare.selectorLabels" $labels | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "gpushare.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpushare-operator, --pod-name=$(POD_NAME)]
          args:
            - --evict-after={{ $audit.gracePeriod }}
            {{- range $audit.evict }}
            - --evict={{ . }}
            {{- end }}
            {{- if eq (toString (.Values.sandbox).defragment) "false" }}
            - --no-defragment
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --external-certificate
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RUST_LOG
              value: warn,gpushare_operator={{ .Values.operator.logLevel }}
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: http, containerPort: 9411}
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe: &operator-lives
            httpGet: {port: 9411, path: /livez}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 4
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: scheduler
          image: "{{ .Values.scheduler.image.repository }}:{{ .Values.scheduler.image.tag | default $clusterVersion }}"
          imagePullPolicy: {{ .Values.scheduler.image.pullPolicy }}
          command:
            - kube-scheduler
            - --config=/etc/gpushare/scheduler.yaml
            - --secure-port=0
            # When a node joins or gains slots, the scheduler forgets ignoredByScheduler in judging
            # which waiting pods to retry, and retries none of ours. Its sweep, every 30 s, then must:
            # the operator's annotation wakes only a pod that the extender refused.
            - --pod-max-in-unschedulable-pods-duration=1s
          # Beside an operator that is dead or hung, it must give the lease to the other replica.
          livenessProbe: *operator-lives
          volumeMounts:
            - {name: scheduler, mountPath: /etc/gpushare, readOnly: true}
          resources: {{- toYaml .Values.scheduler.resources | nindent 12 }}
          securityContext: *restricted
      volumes:
        - name: scheduler
          configMap: {name: {{ $name }}-scheduler}
{{- if gt (int .Values.operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpushare.labels" $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpushare.selectorLabels" $labels | nindent 6 }}
{{- end }}
