FROM example.test/etcd:3.6
ENV ETCD_ELECTION_TIMEOUT=2000 \
    ETCD_DATA_DIR=/data
CMD ["etcd", "--snapshot-count=5000"]
