#!/bin/sh
start() {
  exec chpst -u store etcd --snapshot-count=$((5 * THOUSAND)) \
    --heartbeat-interval "${BEAT:-200}"
}
THOUSAND=1000
export ETCD_ELECTION_TIMEOUT=2000
start
