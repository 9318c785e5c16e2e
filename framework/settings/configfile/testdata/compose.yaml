x-member: &member
  image: example.test/etcd:${TAG:-3.6}
  environment:
    - ETCD_ELECTION_TIMEOUT=2000
    - ETCD_HEARTBEAT_INTERVAL=200
services:
  north:
    <<: *member
    command: etcd --name north --data-dir /data --snapshot-count=5000
  south:
    <<: *member
    command: [etcd, --name=south, --data-dir=/data, --snapshot-count=5000]
  web:
    image: example.test/etcd-browser
    environment:
      ETCD_HOST: north
