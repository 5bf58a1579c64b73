"""Grants ACLs through Confluent's Python client, and returns once the broker has them.

Usage: acls.py BROKERS

Standard input is a JSON list of [user, resource type, name, operation]. A name that ends in `*` is a prefix.
"""

import json
import sys
import time
from typing import Any

from confluent_kafka import admin


def fields(user: str, resource: str, name: str, operation: str) -> dict[str, Any]:
    operations = {known.name.replace("_", ""): known for known in admin.AclOperation}
    patterns = admin.ResourcePatternType
    return {
        "restype": admin.ResourceType[resource.upper().replace(" ", "_")],
        "name": name.removesuffix("*"),
        "resource_pattern_type": patterns.PREFIXED if name.endswith("*") else patterns.LITERAL,
        "principal": f"User:{user}",
        "host": "*",
        "operation": operations[operation.upper()],
        "permission_type": admin.AclPermissionType.ALLOW,
    }


def main() -> None:
    client = admin.AdminClient({"bootstrap.servers": sys.argv[1]})
    grants = [fields(*grant) for grant in json.load(sys.stdin)]
    for created in client.create_acls([admin.AclBinding(**grant) for grant in grants]).values():
        created.result()
    for grant in grants:
        while not client.describe_acls(admin.AclBindingFilter(**grant)).result():
            time.sleep(0.02)


if __name__ == "__main__":
    main()
