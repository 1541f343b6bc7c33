"""Seeds and checks the lab: cloud.py DIR seed-catalog|seed|check|consumed [QUEUE...]"""

import json
import pathlib
import sys
import urllib.error
import urllib.request
from collections.abc import Callable
from email.message import Message
from typing import Any

import amqp

JSON = dict[str, Any]

DIR = pathlib.Path(sys.argv[1])
LAB = json.loads((DIR / "etc/lab.json").read_text())
COMPUTES = LAB["computes"].split()
URL = {name: f"http://127.0.0.1:{port}" for name, port in LAB["ports"].items()}
CATALOG = {  # name: (type, path)
    "glance": ("image", ""),
    "placement": ("placement", ""),
    "nova": ("compute", "/v2.1"),
    "neutron": ("network", ""),
    "cinder": ("volumev3", "/v3/%(project_id)s"),
    "octavia": ("load-balancer", ""),
    "swift": ("object-store", "/v1/AUTH_%(project_id)s"),
}
FLAVORS = {  # name: (vCPUs, RAM in MiB, root disk in GiB)
    "m1.tiny": (1, 512, 1),
    "m1.small": (1, 2048, 20),
    "m1.medium": (2, 4096, 40),
    "m1.large": (4, 8192, 80),
    "m1.diskless": (2, 4096, 0),  # boots from a volume only
    "m1.unschedulable": (2, 4096, 40),  # always ends in "No valid host"
}


def request(method: str, service: str, path: str, body: JSON | None = None, token: str = "") -> tuple[JSON, Message]:
    headers = {"Content-Type": "application/json", "X-Auth-Token": token}
    data = None if body is None else json.dumps(body).encode()
    try:
        reply = urllib.request.urlopen(
            urllib.request.Request(URL[service] + path, data, headers, method=method), timeout=60
        )
    except urllib.error.HTTPError as error:
        sys.exit(f"{method} {service} {path}: {error.code} {error.read().decode()}")
    return json.loads(reply.read() or "{}"), reply.headers


class User:
    """A user logged in to the project of the same name."""

    def __init__(self, name: str) -> None:
        who = {"name": name, "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": who | {"password": LAB["password"]}}}
        body, headers = request(
            "POST", "keystone", "/v3/auth/tokens", {"auth": {"identity": identity, "scope": {"project": who}}}
        )
        self.token = headers["X-Subject-Token"]
        self.id, self.project = body["token"]["user"]["id"], body["token"]["project"]["id"]

    def call(self, method: str, service: str, path: str, /, **body: Any) -> JSON:
        return request(method, service, path, body or None, self.token)[0]

    def create(self, service: str, path: str, kind: str, /, **fields: Any) -> JSON:
        created: JSON = self.call("POST", service, path, **{kind: fields})[kind]
        return created


def seed_catalog() -> None:
    """Adds what is missing, so that a lab seeded before a service was added gets it too."""
    admin = User("admin")
    services = {service["name"]: service for service in admin.call("GET", "keystone", "/v3/services")["services"]}
    endpoints = {(e["service_id"], e["interface"]) for e in admin.call("GET", "keystone", "/v3/endpoints")["endpoints"]}
    for name, (kind, path) in CATALOG.items():
        service = services.get(name) or admin.create("keystone", "/v3/services", "service", name=name, type=kind)
        for interface in ("public", "internal"):
            if (service["id"], interface) in endpoints:
                continue
            admin.create(
                "keystone",
                "/v3/endpoints",
                "endpoint",
                service_id=service["id"],
                interface=interface,
                region_id="RegionOne",
                url=URL[name] + path,
            )


def seed() -> None:
    admin = User("admin")
    project = admin.create("keystone", "/v3/projects", "project", name="lab", domain_id="default")["id"]
    user = admin.create("keystone", "/v3/users", "user", name="lab", domain_id="default", password=LAB["password"])[
        "id"
    ]
    admin.create("keystone", "/v3/roles", "role", name="load-balancer_member")
    for role in admin.call("GET", "keystone", "/v3/roles")["roles"]:
        if role["name"] in ("member", "load-balancer_member"):
            admin.call("PUT", "keystone", f"/v3/projects/{project}/users/{user}/roles/{role['id']}")

    for name, (vcpus, ram, disk) in FLAVORS.items():
        flavor = admin.create("nova", "/v2.1/flavors", "flavor", name=name, vcpus=vcpus, ram=ram, disk=disk)
        if name == "m1.unschedulable":
            admin.call(
                "POST", "nova", f"/v2.1/flavors/{flavor['id']}/os-extra_specs", extra_specs={"resources:VGPU": "1"}
            )
    for zone, hosts in (("az1", COMPUTES[:-1]), ("az2", COMPUTES[-1:])):
        aggregate = admin.create("nova", "/v2.1/os-aggregates", "aggregate", name=zone, availability_zone=zone)
        for host in hosts:
            admin.call("POST", "nova", f"/v2.1/os-aggregates/{aggregate['id']}/action", add_host={"host": host})

    # Floating IPs are loopback addresses, so a test can listen on them.
    public = admin.create(
        "neutron",
        "/v2.0/networks",
        "network",
        name="public",
        **{"router:external": True, "provider:network_type": "flat", "provider:physical_network": "public"},
    )
    admin.create(
        "neutron",
        "/v2.0/subnets",
        "subnet",
        name="public",
        network_id=public["id"],
        ip_version=4,
        cidr="127.77.0.0/16",
        enable_dhcp=False,
    )

    # Room for several clusters. Projects made later get OpenStack's defaults.
    admin.call(
        "PUT",
        "nova",
        f"/v2.1/os-quota-sets/{project}",
        quota_set={"instances": 100, "cores": 400, "ram": 819200, "server_groups": 50, "server_group_members": 50},
    )
    admin.call(
        "PUT", "cinder", f"/v3/{admin.project}/os-quota-sets/{project}", quota_set={"volumes": 100, "gigabytes": 10000}
    )
    for owner in (project, admin.project):  # Octavia's security groups belong to admin
        admin.call(
            "PUT",
            "neutron",
            f"/v2.0/quotas/{owner}",
            quota={"router": 50, "security_group": 100, "security_group_rule": 1000},
        )

    credential = User("lab").create(
        "keystone", f"/v3/users/{user}/application_credentials", "application_credential", name="lab"
    )
    write_clouds_yaml(credential)


def write_clouds_yaml(credential: JSON) -> None:
    import yaml

    def entry(auth_type: str, **auth: str) -> JSON:
        return {
            "auth_type": auth_type,
            "auth": {"auth_url": URL["keystone"] + "/v3", **auth},
            "region_name": "RegionOne",
            "interface": "public",
            "identity_api_version": 3,
        }

    def by_password(name: str) -> JSON:
        return entry(
            "password",
            username=name,
            password=LAB["password"],
            project_name=name,
            user_domain_name="Default",
            project_domain_name="Default",
        )

    (DIR / "clouds.yaml").write_text(
        yaml.safe_dump(
            {
                "clouds": {
                    "lab": entry(
                        "v3applicationcredential",
                        application_credential_id=credential["id"],
                        application_credential_secret=credential["secret"],
                    ),
                    "lab-password": by_password("lab"),
                    "lab-admin": by_password("admin"),
                }
            },
            sort_keys=False,
        )
    )


def consumed(*queues: str) -> None:
    """A worker is ready once it consumes its queue; messages sent earlier are lost."""
    with amqp.Connection(f"127.0.0.1:{LAB['ports']['rabbitmq']}") as connection:
        channel = connection.channel()
        for queue in queues:
            try:
                consumers = channel.queue_declare(queue, passive=True).consumer_count
            except amqp.NotFound:
                consumers = 0
            if not consumers:
                sys.exit(f"nothing consumes the queue {queue}")


def check() -> None:
    consumed(
        "conductor",
        "scheduler",
        "cinder-scheduler",
        "cinder-volume.lab@lab",
        "octavia_provisioning_v2",
        *(f"compute.{host}" for host in COMPUTES),
    )
    admin = User("admin")
    for service, path in (
        ("glance", "/v2/images"),
        ("placement", "/resource_providers"),
        ("nova", "/v2.1/flavors"),
        ("neutron", "/v2.0/networks"),
        ("octavia", "/v2/lbaas/loadbalancers"),
        ("swift", f"/v1/AUTH_{admin.project}?format=json"),
    ):
        admin.call("GET", service, path)
    if not admin.call("GET", "cinder", f"/v3/{admin.project}/scheduler-stats/get_pools")["pools"]:
        sys.exit("Cinder's scheduler knows no backend")


COMMANDS: dict[str, Callable[..., None]] = {
    "seed-catalog": seed_catalog,
    "seed": seed,
    "check": check,
    "consumed": consumed,
}
COMMANDS[sys.argv[2]](*sys.argv[3:])
