"""Grants ACLs through Confluent's Python client, and returns once the broker has them.

Usage: acls.py BROKERS

Standard input is a JSON list of [user, resource type, name, operation]. A name that ends in `*` is a prefix.
"""

import json
import sys
import time

from confluent_kafka import admin


def binding(user: str, resource: str, name: str, operation: str) -> admin.AclBinding:
    operations = {known.name.replace("_", ""): known for known in admin.AclOperation}
    return admin.AclBinding(
        admin.ResourceType[resource.upper().replace(" ", "_")],
        name.removesuffix("*"),
        admin.ResourcePatternType.PREFIXED if name.endswith("*") else admin.ResourcePatternType.LITERAL,
        f"User:{user}",
        "*",
        operations[operation.upper()],
        admin.AclPermissionType.ALLOW,
    )


def main() -> None:
    client = admin.AdminClient({"bootstrap.servers": sys.argv[1]})
    bindings = [binding(*grant) for grant in json.load(sys.stdin)]
    for created in client.create_acls(bindings).values():
        created.result()
    everything = admin.AclBindingFilter(
        admin.ResourceType.ANY,
        None,
        admin.ResourcePatternType.ANY,
        None,
        None,
        admin.AclOperation.ANY,
        admin.AclPermissionType.ANY,
    )
    while len(client.describe_acls(everything).result()) < len(bindings):
        time.sleep(0.02)


if __name__ == "__main__":
    main()
