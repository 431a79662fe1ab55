"""Validates policies against a schema. Reads {"schema": ..., "policies": {name: TOML}}, and prints each fault."""
import json
import sys
import tomllib

import jsonschema

given = json.load(sys.stdin)
jsonschema.Draft7Validator.check_schema(given["schema"])
validator = jsonschema.Draft7Validator(given["schema"])
for name, text in given["policies"].items():
    for error in validator.iter_errors(tomllib.loads(text)):
        print(f"{name}: {error.json_path}: {error.message}")
