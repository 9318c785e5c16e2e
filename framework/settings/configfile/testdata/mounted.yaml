kind: ConfigMap
metadata: {name: store}
data:
  config: |
    snapshot-count: 5000
  other: |
    max-wals: 2
---
kind: Deployment
spec:
  template:
    spec:
      containers:
        - name: etcd
          args: [--config-file, /etc/store.yml]
          volumeMounts: [{name: files, mountPath: /etc/store.yml, subPath: config}]
      volumes: [{name: files, configMap: {name: store}}]
