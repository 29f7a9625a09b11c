{{- $name := printf "%s-device-plugin" (include "gpushare.name" .) }}
{{- $component := dict "root" $ "component" "device-plugin" }}
{{- $plugin := .Values.devicePlugin }}
{{- $slots := toString $plugin.slotsPerGpu }}
{{- if not (regexMatch "^([1-9][0-9]{0,2}|1000)$" $slots) }}
  {{- fail (printf "devicePlugin.slotsPerGpu is %s; write a whole number from 1 to 1000" $slots) }}
{{- end }}
{{- range $field := list "kubeletDir" "cdiDir" "stateDir" "driverRoot" }}
  {{- $path := toString (get $plugin $field) }}
  {{- if not (or (isAbs $path) (and (eq $field "driverRoot") (not $plugin.driverRoot))) }}
    {{- fail (printf "devicePlugin.%s is %q; write an absolute path, starting with /" $field $path) }}
  {{- end }}
{{- end }}
{{- if and .Values.simulate (not (regexMatch "^(?i)h100(:([1-9]|1[0-6])(:(switch|pcie|pairs))?|:[1-8]:mesh)?$" (toString .Values.simulate))) }}
  {{- fail (printf "simulate is %v; write h100, or h100:COUNT with a count from 1 to 16, and then perhaps :switch, :pcie, :pairs or, for up to 8, :mesh" .Values.simulate) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpushare.labels" $component | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpushare.selectorLabels" $component | nindent 6 }}
  # Never two on a node: the state directory has one owner.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "gpushare.labels" $component | nindent 8 }}
    spec:
      {{- include "gpushare.onSharedNodes" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      # NVML names processes by the node's PIDs, which the daemon matches with sockets and cgroups.
      hostPID: true
      containers:
        - name: device-plugin
          image: {{ include "gpushare.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpushare-device-plugin, serve]
          args:
            - --node-name=$(NODE_NAME)
            - --slots-per-gpu={{ $slots }}
            - {{ printf "--kubelet-dir=%s" $plugin.kubeletDir | quote }}
            - --cdi-dir=/cdi
            - {{ printf "--state-dir=%s" $plugin.stateDir | quote }}
            {{- if (.Values.sandbox).enabled }}
            - --sandboxes
            {{- if .Values.sandbox.mixWithProcess }}
            - --mix-isolations
            {{- end }}
            {{- with .Values.sandbox.cpuMemory }}
            {{- if not (regexMatch "^[1-9][0-9]{0,5}[MG]i$" (toString .)) }}
              {{- fail (printf "sandbox.cpuMemory is %v; write a whole number and Mi or Gi, such as 8Gi, or leave it empty" .) }}
            {{- end }}
            - --cpu-memory={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.simulate }}
            - --simulate={{ .Values.simulate }}
            {{- else }}
            - --host-root=/host
            {{- with $plugin.driverRoot }}
            - {{ printf "--driver-root=%s" . | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: RUST_LOG
              value: {{ printf "warn,gpushare=%s" $plugin.logLevel | quote }}
          ports:
            - {name: metrics, containerPort: 9410}
          # Slow to give up: while the plugin restarts, pods that reach the node fail.
          livenessProbe:
            exec:
              command: [gpushare-device-plugin, probe, --alive]
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 3
          readinessProbe:
            exec:
              command: [gpushare-device-plugin, probe]
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $plugin.resources | nindent 12 }}
          securityContext:
            # The kubelet's directory belongs to root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.simulate }}
            allowPrivilegeEscalation: false
            # The last two give the broker its folder, and reach its socket there.
            capabilities: {drop: [ALL], add: [KILL, CHOWN, DAC_OVERRIDE]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            {{- else }}
            # NVML opens /dev/nvidia*, and nothing less lets a pod past the device cgroup.
            privileged: true
            {{- end }}
          volumeMounts:
            - {name: device-plugins, mountPath: {{ printf "%s/device-plugins" $plugin.kubeletDir | quote }}}
            - {name: cdi, mountPath: /cdi}
            - {name: state, mountPath: {{ $plugin.stateDir | quote }}}
            {{- if not .Values.simulate }}
            # The GPU Operator mounts its driver after we have started.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        - name: device-plugins
          hostPath: {path: {{ printf "%s/device-plugins" $plugin.kubeletDir | quote }}, type: Directory}
        - name: cdi
          hostPath: {path: {{ $plugin.cdiDir | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ $plugin.stateDir | quote }}, type: DirectoryOrCreate}
        {{- if not .Values.simulate }}
        - name: host
          hostPath: {path: /, type: Directory}
        {{- end }}
