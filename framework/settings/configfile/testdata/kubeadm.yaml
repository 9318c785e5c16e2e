apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd:
  local:
    extraArgs:
      - {name: snapshot-count, value: "5000"}
    extraEnvs:
      - {name: ETCD_ELECTION_TIMEOUT, value: "2000"}
