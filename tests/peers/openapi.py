"""Asks a daemon on loopback for every JSON route, and checks requests and answers against its description."""

import http.client
import json
import sys

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

POD = {"Pod": {}, "NodeNames": ["n01"]}
BODIES = {
    "jobs": [{"id": 1, "state": "waiting", "gpus": 8}],
    "placement": {"gpus": 1, "candidates": ["n01", {"node": "n02", "free_gpus": [1] * 8}]},
    "filter": POD,
    "prioritize": POD,
    "hold": {"entity": "site", "for": "1h"},
    "approve": {"ids": ["unknown"]},
    "reject": {"ids": ["unknown"]},
    "backtest": {"policies": {"other": 'fn on_site(site) { finding("OTHER", "text"); }'}},
}
QUERIES = {"why": "?policy=any&entity=n01", "history": "?signal=n01.gpu_power"}


def ask(method, path, body=None):
    connection = http.client.HTTPConnection(sys.argv[1])
    connection.request(method.upper(), path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, json.load(response)


def check(part, document):
    schema = part["content"]["application/json"]["schema"]
    Draft202012Validator({"allOf": [schema], "components": description["components"]}).validate(document)


description = ask("get", "/api/v1/openapi.json")[1]
validate(description)
finding = ask("get", "/api/v1/findings")[1]["findings"][0]["id"]
BODIES.update(
    acknowledge={"ids": [finding]}, silence={"ids": [finding], "for": "1h"}, reopen={"ids": [finding]}
)
QUERIES.update(explain=f"?id={finding}")
# The orders go first, so that the audit log and the holds are not empty.
for method in ["post", "get"]:
    for path, operations in description["paths"].items():
        operation = operations.get(method)
        if operation and "application/json" in operation["responses"]["200"]["content"]:
            name = path.rsplit("/", 1)[1]
            body, query = BODIES.get(name, {}), QUERIES.get(name, "")
            if method == "post":
                check(operation["requestBody"], body)
            status, answer = ask(method, path + query, json.dumps(body) if method == "post" else None)
            assert status == (400 if name in ["approve", "reject"] else 200), (path, answer)
            check(operation["responses"]["200" if status == 200 else "default"], answer)
            print(method, path, status)
