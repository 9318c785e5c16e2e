# One member of three.
name: north
data-dir: /data
wal-dir:
heartbeat-interval: 200
election-timeout: 2000
snapshot-count: 5000
enable-pprof: yes
cipher-suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384]
peer-transport-security:
  cert-file: /pki/peer.crt
  allowed-cn: [members]
