"""Runs Swift's proxy and its three storage servers in one process: swift_servers.py DIR

There is one replica on one disk, so no replicator or other daemon is needed.
"""

import json
import logging
import pathlib
import sys

import eventlet
import eventlet.wsgi
from swift.common import utils, wsgi
from swift.common.http_protocol import SwiftHttpProtocol
from swift.common.ring import RingBuilder

DIR = pathlib.Path(sys.argv[1])
PORTS: dict[str, int] = json.loads((DIR / "etc/lab.json").read_text())["ports"]
STORAGE = ("account", "container", "object")


def write_ring(name: str) -> None:
    ring = RingBuilder(part_power=1, replicas=1, min_part_hours=0)
    ring.add_dev(
        {"region": 1, "zone": 1, "weight": 1, "ip": "127.0.0.1", "port": PORTS[f"swift-{name}"], "device": "disk"}
    )
    ring.rebalance()
    ring.get_ring().save(str(DIR / f"etc/{name}.ring.gz"))


def serve(name: str, port: int) -> None:
    app = wsgi.loadapp(str(DIR / f"etc/swift-{name}.conf"))
    listener = eventlet.listen(("127.0.0.1", port))
    eventlet.wsgi.server(listener, app, protocol=SwiftHttpProtocol, capitalize_response_headers=False)


utils.eventlet_monkey_patch()
# Swift logs to syslog, and reads /etc/swift/swift.conf, whatever a server's file says.
utils.ThreadSafeSysLogHandler = lambda *_, **__: logging.StreamHandler()
utils.set_swift_dir(str(DIR / "etc"))
(DIR / "data/swift/disk").mkdir(parents=True, exist_ok=True)
for server in STORAGE:
    write_ring(server)
    eventlet.spawn(serve, server, PORTS[f"swift-{server}"])
serve("proxy", PORTS["swift"])
