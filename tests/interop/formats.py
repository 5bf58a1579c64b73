"""Confluent's serializer and deserializer for each format, on the files in `schemas`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

SCHEMAS = Path(__file__).parent / "schemas"


@dataclass
class Format:
    write: Callable[[Any, SerializationContext], Any]
    read: Callable[[Any, SerializationContext], Any]


def of(description: dict[str, Any], registry: SchemaRegistryClient) -> Format:
    """Takes `format` and its `schema` file, with a Protobuf `message` or else any `references` (name to file).

    Avro and JSON Schema are read by the schema that the record names, not by the file.
    """
    match description["format"]:
        case "json":
            return Format(lambda value, _: json.dumps(value).encode(), lambda data, _: json.loads(data))
        case "avro":
            schema = _schema("AVRO", description, registry)
            return Format(AvroSerializer(registry, schema), AvroDeserializer(registry))
        case "json_schema":
            schema = _schema("JSON", description, registry)
            return Format(JSONSerializer(schema, registry), JSONDeserializer(None, schema_registry_client=registry))
        case "protobuf":
            return _protobuf(description, registry)
        case unknown:
            raise ValueError(f"unknown format {unknown}")


def _schema(kind: str, description: dict[str, Any], registry: SchemaRegistryClient) -> Schema:
    references = []
    for name, file in description.get("references", {}).items():
        registry.register_schema(file, Schema((SCHEMAS / file).read_text(), kind))
        references.append(SchemaReference(name, file, registry.get_latest_version(file).version))
    return Schema((SCHEMAS / description["schema"]).read_text(), kind, references)


def _protobuf(description: dict[str, Any], registry: SchemaRegistryClient) -> Format:
    """Values are in Protobuf's own JSON mapping, under the names of the `.proto` file."""
    message = _compile(description["schema"])[description["message"]]
    serialize = ProtobufSerializer(message, registry)
    # The deserializer asks for the writer's schema as a descriptor. Apicurio answers with whatever was registered,
    # so a record whose schema was registered as `.proto` text can be read only by its class.
    writers = None if description.get("registered_as_text") else registry
    deserialize = ProtobufDeserializer(message, schema_registry_client=writers)
    return Format(
        lambda value, context: serialize(json_format.ParseDict(value, message()), context),
        lambda data, context: json_format.MessageToDict(deserialize(data, context), preserving_proto_field_name=True),
    )


@cache
def _compile(file: str) -> Any:
    """The message classes of a `.proto` file, by full name."""
    with NamedTemporaryFile() as output:
        includes = [f"-I{SCHEMAS}", f"-I{files('grpc_tools') / '_proto'}"]
        if protoc.main(["protoc", *includes, "--include_imports", f"--descriptor_set_out={output.name}", file]):
            raise ValueError(f"cannot compile {file}")
        return message_factory.GetMessages(FileDescriptorSet.FromString(output.read()).file)
