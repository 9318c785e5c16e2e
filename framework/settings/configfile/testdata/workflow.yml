on: push
jobs:
  test:
    runs-on: ubuntu-latest
    services:
      store:
        image: example.test/etcd:${{ matrix.etcd }}
        env:
          ETCD_ROOT_PASSWORD: ${{ secrets.ROOT }}
          ETCD_DATA_DIR: /data
          ETCD_HEARTBEAT_INTERVAL: 200
          ETCD_ELECTION_TIMEOUT: 2000
        options: --health-cmd "etcdctl endpoint health" -e ETCD_SNAPSHOT_COUNT=5000
