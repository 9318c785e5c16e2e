#!/usr/bin/env python3
"""Starts an etcd cluster with `etcdconform up`, injects faults, and checks what a client sees.

It needs etcdconform on PATH, and only Python's standard library: requests go to etcd's JSON gateway.
"""

import base64
import http.client
import json
import os
import ssl
import subprocess
import time
import urllib.parse


class Cluster:
    """The cluster that one line of `up --json` describes."""

    def __init__(self, description):
        self.environment = {**os.environ, "ETCDCONFORM_CONTROL": description["control"]}
        self.addresses = {m["name"]: urllib.parse.urlsplit(m["clientURL"]).netloc for m in description["members"]}
        self.tls = ssl.create_default_context(cafile=description["cacert"])
        self.tls.load_cert_chain(description["cert"], description["key"])

    def inject_fault(self, *arguments):
        """Runs `etcdconform fault`, and returns the names of the affected members."""
        return subprocess.check_output(["etcdconform", "fault", *arguments], env=self.environment, text=True).split()

    def send_request(self, member, path, body=None, timeout=30):
        connection = http.client.HTTPSConnection(self.addresses[member], context=self.tls, timeout=timeout)
        try:
            connection.request("POST", "/v3/" + path, json.dumps(body or {}))
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def is_leader(self, member):
        status = self.send_request(member, "maintenance/status")
        return status.get("leader") == status["header"]["member_id"]

    def is_refused(self, member):
        try:
            self.send_request(member, "maintenance/status")
        except ConnectionRefusedError:
            return True
        return False


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout} s")
        time.sleep(0.05)


def check_faults(cluster):
    (killed,) = cluster.inject_fault("kill", "leader")
    first, second = (name for name in cluster.addresses if name != killed)
    assert cluster.is_refused(killed)
    wait_until(lambda: cluster.is_leader(first) or cluster.is_leader(second))
    print("killed the leader, and another member took over")

    cluster.inject_fault("block-clients", first)
    assert cluster.is_refused(first) and not cluster.is_refused(second)
    cluster.inject_fault("heal")
    assert not cluster.is_refused(first)
    print("blocked the clients of one member, and healed them")

    key = {"key": base64.b64encode(b"order").decode()}

    def is_put_applied_without_response():
        try:
            cluster.send_request(first, "kv/put", key, timeout=1)
        except TimeoutError:
            return "kvs" in cluster.send_request(second, "kv/range", key)
        raise AssertionError("the put got a response")

    cluster.inject_fault("drop-responses", first)
    wait_until(is_put_applied_without_response)
    print("a put timed out, and was applied")


def main():
    with subprocess.Popen(["etcdconform", "up", "--json"], stdout=subprocess.PIPE) as up:
        try:
            check_faults(Cluster(json.loads(up.stdout.readline())))
        finally:
            up.terminate()
    assert up.returncode == 0, "a member has crashed"


if __name__ == "__main__":
    main()
