"""What the loopback server checks requests with: an outline of our own, or GitHub's published schemas."""

import functools
import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

import graphql
import jsonschema
import pytest

from tests.support.programs import require

_PACKAGES = {
    "@octokit/openapi@24.0.0": "package/generated/api.github.com.json",
    "@octokit/graphql-schema@16.0.0": "package/schema.graphql",
}


class Outline:
    """Enough to execute our queries with nothing to download. It vouches for none of them."""

    graphql = graphql.build_schema("""
        type Query { repository(owner: String!, name: String!): Repository }
        type Repository { pullRequest(number: Int!): PullRequest }
        type PullRequest { comments(first: Int, after: String): Page, reviewThreads(first: Int, after: String): Page }
        type Page { nodes: [Node], pageInfo: PageInfo }
        type PageInfo { hasNextPage: Boolean, endCursor: String }
        type Node {
          id: ID, body: String, viewerDidAuthor: Boolean, comments(first: Int): Page
          path: String, isResolved: Boolean, isOutdated: Boolean, startLine: Int, line: Int
        }
        input Input { id: ID, threadId: ID, pullRequestReviewCommentId: ID, body: String }
        type Payload { clientMutationId: String }
        type Mutation {
          updateIssueComment(input: Input): Payload, updatePullRequestReviewComment(input: Input): Payload
          resolveReviewThread(input: Input): Payload, unresolveReviewThread(input: Input): Payload
        }
    """)

    def check(self, method, path, query, body):
        return []


class Published:
    def __init__(self, openapi, sdl):
        self._openapi = json.loads(openapi)
        # Queries are still validated. It is the schema itself that breaks a rule on deprecation.
        self.graphql = graphql.build_schema(sdl.decode(), assume_valid=True)

    def check(self, method, path, query, body):
        """Every way in which a REST request departs from the description. Unknown names count too."""
        operation = self._operation(method, path)
        if operation is None:
            return [f"there is no {method} {path}"]
        shared = self._openapi["components"]["parameters"]
        parameters = [shared[p["$ref"].split("/")[-1]] if "$ref" in p else p for p in operation["parameters"]]
        known = {p["name"]: p["schema"] for p in parameters if p["in"] == "query"}
        values = {k: int(v) if known.get(k, {}).get("type") == "integer" else v for k, v in query.items()}
        errors = self._errors({"properties": known}, values)
        if "requestBody" in operation:
            errors += self._errors(operation["requestBody"]["content"]["application/json"]["schema"], body)
        return errors

    def _operation(self, method, path):
        for template, operations in self._openapi["paths"].items():
            pattern = re.sub(r"\{[\w-]+\}", "[^/]+", template.replace("{path}", ".+"))
            if method.lower() in operations and re.fullmatch(pattern, path):
                return operations[method.lower()]
        return None

    def _errors(self, schema, value):
        validator = jsonschema.Draft4Validator({**_closed(schema), "components": self._openapi["components"]})
        return [error.message for error in validator.iter_errors(value)]


def _closed(schema):
    """GitHub ignores a misspelt key, which would hide the mistake."""
    if "items" in schema:
        return {**schema, "items": _closed(schema["items"])}
    if "properties" in schema:
        properties = {name: _closed(inner) for name, inner in schema["properties"].items()}
        return {**schema, "properties": properties, "additionalProperties": False}
    return schema


@functools.cache
def published():
    """From npm. The OpenAPI package unpacks to 400 MB, so only the file that is needed is read."""
    texts = []
    with tempfile.TemporaryDirectory() as folder:
        for package, member in _PACKAGES.items():
            command = [require("npm"), "pack", "--silent", "--prefer-offline", "--ignore-scripts", package]
            name = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
            with tarfile.open(Path(folder, name.strip())) as archive:
                texts.append(archive.extractfile(next(m for m in archive if m.name == member)).read())
    return Published(*texts)


EITHER = pytest.mark.parametrize(
    "schemas",
    ["outline", pytest.param("published", marks=[pytest.mark.real, pytest.mark.xdist_group("schemas")])],
)
"""The tests that have this mark make every kind of request between them."""
