version: v1alpha1
machine:
  type: controlplane
cluster:
  etcd:
    extraArgs:
      snapshot-count: 5000
