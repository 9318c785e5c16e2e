apiVersion: v1
kind: Pod
metadata:
  name: store
spec:
  initContainers:
    - name: restore
      image: example.test/etcd:3.5
      command: [etcd, --force-new-cluster]
  containers:
    - name: tools
      image: example.test/etcd:3.5
      command: [/bin/sh, -c, "etcdctl endpoint health; sleep infinity"]
    - name: metrics
      image: example.test/etcd:3.5
      command: [/bin/sh, -c, "exec nice -n 5 etcd grpc-proxy start --listen-addr 127.0.0.1:9977"]
    - name: server
      image: example.test/etcd:3.5
      env:
        - name: BEAT
          value: "200"
        - name: ETCD_ELECTION_TIMEOUT
          value: "2000"
        - name: ETCD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
      command:
        - /bin/sh
        - -c
        - |
          set -eu
          ETCD_INITIAL_CLUSTER=$(find-peers --name "$ETCD_NAME")
          export ETCD_INITIAL_CLUSTER
          until test -d /data; do sleep 1; done
          exec nice -n -10 ionice -c2 -n0 etcd \
            --heartbeat-interval=$(BEAT) \
            --snapshot-count 5000 \
            --data-dir=/data/${ETCD_NAME} || echo stopped
