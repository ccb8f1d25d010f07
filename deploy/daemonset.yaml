# One monitor on each node. Build the image from deploy/Containerfile, push it, and name it below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracemill-monitor
  labels:
    app.kubernetes.io/name: tracemill-monitor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracemill-monitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tracemill-monitor
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9778"
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: monitor
          image: tracemill:0.1.0
          # Every address of the pod, not of the node.
          args: [monitor, --listen, "0.0.0.0:9778"]
          ports:
            - name: metrics
              containerPort: 9778
          readinessProbe:
            httpGet:
              path: /
              port: metrics
          resources:
            # No CPU limit: a monitor that is throttled loses events.
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 256Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # SYS_ADMIN is needed only where kernel.perf_event_paranoid is above 2.
              add: [PERFMON, SYS_ADMIN, IPC_LOCK]
          volumeMounts:
            - name: tracefs
              mountPath: /sys/kernel/tracing
              readOnly: true
            # The node's whole tree, beside the container's own part of it.
            - name: cgroups
              mountPath: /host/cgroup
              readOnly: true
      volumes:
        - name: tracefs
          hostPath:
            path: /sys/kernel/tracing
            type: Directory
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
