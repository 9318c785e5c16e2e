COUNT=5000
cat > /etc/store.env <<'END'
ETCD_ELECTION_TIMEOUT=2000
END
cat <<END | sudo tee /etc/systemd/system/store.service
[Service]
EnvironmentFile=/etc/store.env
ExecStart=/opt/etcd --name $(hostname) \\
  --snapshot-count=${COUNT}
END
