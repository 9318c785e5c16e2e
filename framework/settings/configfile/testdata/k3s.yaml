cluster-init: true
etcd-snapshot-retention: 3
etcd-arg:
  - --snapshot-count=5000
  - election-timeout=6000
