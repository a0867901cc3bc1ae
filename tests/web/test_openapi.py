"""The OpenAPI file names every JSON route, and real requests and answers fit it."""

import io
import json
from typing import get_origin, get_type_hints

import yaml
from jsonschema import Draft202012Validator

from tests.export.shelf import picture
from tests.web.visitor import Visitor, raise_alerts

QUESTION = {"image": "lake.jpg", "word": "tiger"}
OVERRULING = {"image": "zoo/tiger.jpg", "word": "tiger", "answer": "no"}
CALLS = [
    ("GET /api/search", {"q": "tiger", "limit": 2}, 200),
    ("GET /api/search", {"q": "tigr"}, 400),
    ("GET /api/image", {"name": "zoo/tiger.jpg"}, 200),
    ("GET /api/image", {"name": "gone.jpg"}, 404),
    ("GET /api/words", {"start": "t"}, 200),
    ("GET /api/spelling", {"word": "tigers"}, 200),
    ("GET /api/status", {}, 200),
    ("GET /api/openapi.yaml", {}, 200),
    ("GET /completions", {"q": "sky t"}, 200),
    ("GET /thumbnail", {"name": "lake.jpg", "size": "large"}, 200),
    ("POST /api/session", None, 200),
    ("DELETE /api/session", None, 200),
    ("POST /api/answers", {"answers": [QUESTION | {"answer": "yes"}]}, 200),
    ("POST /api/answers", {"answers": [OVERRULING]}, 200),
    ("POST /api/standing", {"questions": [QUESTION]}, 200),
    ("POST /api/skips", {"questions": [QUESTION]}, 200),
    ("GET /api/learning", {}, 200),
    ("POST /api/learning", {"words": ["tiger"]}, 200),
    ("POST /api/rename", {"word": "tiger", "to": "sky"}, 409),
    ("POST /api/rename", {"word": "tiger", "to": "cat", "merge": False}, 200),
    ("POST /api/rename/undo", {"word": "cat"}, 200),
]
WITH_A_MODEL = [
    ("GET /api/questions", {"word": "grass", "limit": 2}, 200),
    ("POST /api/check", {"precision": 0.8, "limit": 2}, 200),
    ("POST /api/pictures", picture(), 200),
    ("POST /api/tag", picture(), 200),
    ("POST /api/tag", b"no picture", 400),
]


def closed(schema):
    """The file lets later releases add keys. Today's answers must have no other."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    more = {"type": "object", "additionalProperties": False} if "properties" in schema else {}
    return more | {key: closed(it) for key, it in schema.items()}


def description(visitor):
    return yaml.load(visitor.get("/api/openapi.yaml").text, yaml.CSafeLoader)


def hold_true(visitor, calls):
    described = closed(description(visitor))

    def validate(value, schema):
        Draft202012Validator.check_schema(schema)
        Draft202012Validator(schema | {"components": described["components"]}).validate(value)

    for route, given, status in calls:
        method, path = route.split()
        operation = described["paths"][path][method.lower()]
        how = "query_string" if method == "GET" else "json" if isinstance(given, dict) else "data"
        if how == "query_string":
            parameters = {it["name"]: it["schema"] for it in operation.get("parameters", ())}
            validate(given, closed({"properties": parameters}))
        elif how == "json":
            validate(given, operation["requestBody"]["content"]["application/json"]["schema"])
        response = visitor.client.open(path, method=method, buffered=True, **{how: given})
        assert response.status_code == status, (route, response.text)
        failure = described["components"]["responses"]["Failure"]
        content = operation["responses"].get(str(status), failure)["content"][response.mimetype]
        if response.is_json:
            validate(response.json, content["schema"])


def test_it_has_every_route_and_no_other_and_answers_fit(shelf, no_learning):
    settle = "POST /api/settle", {"version": raise_alerts(shelf, 3, 4).number}, 200
    visitor = Visitor(shelf.workspace)
    routes = {
        f"{method} {rule}"
        for rule in visitor.app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if rule.rule.startswith(("/api/", "/thumbnail"))
        or get_origin(get_type_hints(visitor.app.view_functions[rule.endpoint]).get("return"))
    }
    paths = description(visitor)["paths"]
    described = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert described == routes == {it[0] for it in (settle, *CALLS, *WITH_A_MODEL)}
    hold_true(visitor, [settle, *CALLS])


def test_an_upload_is_tagged_as_annotate_tags_it(classroom, no_learning, cmlmi, monkeypatch):
    room = classroom("trained")
    photo, visitor = min(room.images.rglob("*.jpg")), Visitor(room.workspace)
    monkeypatch.setattr("cmlmi_spark.web.parameters.SECONDS_FOR_LEARNING", 0)
    hold_true(visitor, WITH_A_MODEL)

    def tag(**form):
        files = {"image": (io.BytesIO(photo.read_bytes()), str(photo))}
        return visitor.client.post("/api/tag?rank=distinctive", data=files | form)

    options = "--top", 2, "--rank", "distinctive", "--format", "jsonl"
    annotated = json.loads(cmlmi("annotate", photo, "-w", room.workspace.folder, *options).out)
    more = {"version": room.index.version.number, "ignored": ["title"]}
    assert tag(top=2, title="A lawn").json == annotated | more
    for wrong in ({"top": "few"}, {"top": 0}, {"precision": "nan"}, {"more": (io.BytesIO(), "b")}):
        assert tag(**wrong).status_code == 400, wrong
    monkeypatch.setattr("cmlmi_spark.web.api.LARGEST_UPLOAD", 100)
    assert tag().status_code == 413
