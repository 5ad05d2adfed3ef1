"""`status` and `scale` through a real Redis Cluster."""

import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from redis import Redis

from apexq.monitoring import boards
from tests.support.hosts import eventually


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_runs_whose_keys_lie_on_different_servers_are_found_and_scaled(tmp_path):
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
        ports = [each.getsockname()[1] for each in free]
    with ExitStack() as stack:
        for port, bus in zip(ports[:2], ports[2:], strict=True):
            options = f"--bind 127.0.0.1 --port {port} --cluster-enabled yes --cluster-port {bus}"
            command = ["redis-server", *options.split(), "--cluster-config-file", str(port)]
            server = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE))
            stack.callback(server.kill)
            assert any(b"Ready to accept" in line for line in server.stdout)
        nodes = [Redis("127.0.0.1", port) for port in ports[:2]]
        for node, first in zip(nodes, (0, 8192), strict=True):
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, first + 8191)
        nodes[0].execute_command("CLUSTER", "MEET", "127.0.0.1", ports[1], ports[3])
        eventually(lambda: all("state:ok" in str(node.execute_command("CLUSTER", "INFO")) for node in nodes))

        url = f"redis://127.0.0.1:{ports[0]}"
        for number in range(1, 9):
            (board := boards.RedisBoard(url, f"run{number}@1")).publish({"status": "running", "n": number})
            found = boards.find(f"run{number}", url)
            assert found.read() == {"status": "running", "n": number}
            found.request(number)
            assert board.take_request() == number
        assert all(node.dbsize() for node in nodes)
