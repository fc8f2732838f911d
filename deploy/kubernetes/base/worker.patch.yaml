# What all workers' pods share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Services named stream-coreset* would set STREAM_CORESET_* variables, which are read as options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The image's compiled kernels, moved to where numba can add to them.
        - name: copy-kernels
          image: stream-coreset
          command: [cp, -R, /var/cache/stream-coreset/., /tmp/kernels]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: worker
          envFrom:
            - configMapRef: {name: stream-coreset}
            - secretRef: {name: stream-coreset}
          env:
            - {name: NUMBA_CACHE_DIR, value: /tmp/kernels}
          ports:
            - {name: http, containerPort: 8080}
          # On another kind of CPU than the image was built on, the kernels compile before it serves.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 200
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: tls, mountPath: /etc/stream-coreset/tls, readOnly: true}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
        - name: tls
          secret: {secretName: stream-coreset-tls, optional: true}
