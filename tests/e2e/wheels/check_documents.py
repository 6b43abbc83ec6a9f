"""Validates a wheel's SBOM and provenance against their published schemas."""

import hashlib
import json
import sys
import zipfile
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf.json_format import Parse, ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from packageurl import PackageURL

wheel = Path(sys.argv[1])
with zipfile.ZipFile(wheel) as archive:
    [name] = [name for name in archive.namelist() if ".dist-info/sboms/" in name]
    sbom = archive.read(name).decode()
    error = JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom)
    assert error is None, error
    for component in json.loads(sbom)["components"]:
        content = archive.read(component["evidence"]["occurrences"][0]["location"])
        assert component["hashes"][0]["content"] == hashlib.sha256(content).hexdigest()
        if "purl" in component:
            assert PackageURL.from_string(component["purl"]).to_string() == component["purl"]

text = Path(f"{wheel}.intoto.json").read_text()
statement = Parse(text, statement_pb2.Statement())
Statement.copy_from_pb(statement).validate()
ParseDict(json.loads(text)["predicate"], Provenance())
assert statement.subject[0].digest["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
