"""A pull request on loopback. Its diff and files come from a real repository, and it refuses what GitHub does."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import graphql

from tests.github.history import History
from tests.support.model import Http

REPOSITORY, NUMBER, TOKEN = "acme/shop", 7, "ghs_test"
_REST, _GRAPHQL = "/api/v3", "/elsewhere/graphql"
_DENIED = "Resource not accessible by integration"
_LONGEST_BODY = 65_536


@dataclass
class Comment:
    body: str
    is_ours: bool = True


@dataclass
class Thread(Comment):
    path: str = ""
    commit: str = ""
    lines: range = range(1, 2)
    is_resolved: bool = False


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict = field(default_factory=dict)

    @property
    def is_write(self):
        return self.body["query"].lstrip().startswith("mutation") if "query" in self.body else bool(self.body)

    def __str__(self):
        return f"{self.method} {self.path} {self.body.get('query', '')}"


class FakeGitHub:
    """The pull request is the project's `HEAD` against `main`."""

    def __init__(self, project, schemas):
        self.project, self.history, self.schemas = project, History(project), schemas
        self.comments, self.threads, self.reviews, self.requests, self.violations = [], [], [], [], []
        self.may_write = {"pull-requests", "contents"}
        self.source = REPOSITORY
        self.page_size = 100
        self._faults = []
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "GITHUB_API_URL": self.url + _REST,
            "GITHUB_GRAPHQL_URL": self.url + _GRAPHQL,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_TOKEN": TOKEN,
        }
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def head(self):
        return self.project.git("rev-parse", "HEAD").strip()

    @property
    def writes(self):
        return [request for request in self.requests if request.is_write]

    @property
    def summary(self):
        (comment,) = (comment for comment in self.comments if comment.is_ours)
        return comment.body

    def once(self, pattern, fault):
        """The next request that matches gets an `Http`, or what a function makes of the proper answer."""
        self._faults.append((pattern, fault))

    def answer(self, method, target, headers, body):
        parts = urlsplit(target)
        request = Request(method, parts.path, dict(parse_qsl(parts.query)), body)
        self.requests.append(request)
        if headers["Authorization"].split()[-1] != TOKEN:
            return Http(401, {"message": "Bad credentials"})
        entry = next((entry for entry in self._faults if re.search(entry[0], str(request))), None)
        if entry:
            self._faults.remove(entry)
            if isinstance(entry[1], Http):
                return entry[1]
        answer = self._graphql(body) if request.path == _GRAPHQL else self._rest(request, headers)
        return entry[1](answer) if entry else answer

    def _rest(self, request, headers):
        path = request.path.removeprefix(_REST)
        self.violations += self.schemas.check(request.method, path, request.query, request.body)
        if request.is_write and "pull-requests" not in self.may_write:
            return Http(403, {"message": _DENIED})
        match request.method, path.removeprefix(f"/repos/{REPOSITORY}/").split("/"):
            case "GET", ["pulls"]:
                is_ours = request.query["head"] == f"{self.source.split('/')[0]}:work"
                return self._page([self._pull()] if is_ours else [], request)
            case "GET", ["pulls", "7"]:
                return Http(200, self._pull())
            case "GET", ["pulls", "7", "files"]:
                names = self.project.git("diff", "-z", "--name-only", "main...HEAD").split("\0")[:-1]
                return self._page(
                    [{"filename": name, "patch": self.history.patch(name)} for name in names], request
                )
            case "GET", ["contents", *names] if "raw" in headers["Accept"]:
                if (content := self.history.file(request.query["ref"], unquote("/".join(names)))) is not None:
                    return Http(200, content)
            case "POST", ["pulls", "7", "reviews"]:
                return self._review(request.body)
            case "POST", ["issues", "7", "comments"]:
                self.comments.append(Comment(_stored(request.body["body"])))
                return Http(201, {})
        return Http(404, {"message": "Not Found"})

    def _pull(self):
        return {
            "number": NUMBER,
            "user": {"login": "ada"},
            "head": {"sha": self.head, "repo": {"full_name": self.source}},
            "base": {"repo": {"full_name": REPOSITORY, "html_url": f"{self.url}/{REPOSITORY}"}},
        }

    def _page(self, items, request):
        size = min(self.page_size, int(request.query.get("per_page", 30)))
        number = int(request.query.get("page", 1))
        link = f'<{self.url}{request.path}?page={number + 1}>; rel="next"'
        more = {"Link": link} if number * size < len(items) else {}
        return Http(200, items[(number - 1) * size : number * size], more)

    def _review(self, review):
        assert (review["event"], review["commit_id"] in self.project.git("rev-list", "HEAD")) == (
            "COMMENT",
            True,
        )
        threads = []
        for comment in review["comments"]:
            path, last = comment["path"], comment["line"]
            first = comment.get("start_line", last)
            assert comment["side"] == comment.get("start_side", "RIGHT") == "RIGHT"
            assert first < last or "start_line" not in comment
            if not self.history.hunk_of(path, last) or self.history.hunk_of(
                path, first
            ) != self.history.hunk_of(path, last):
                self.violations.append(f"{path}:{first}-{last} is not within one hunk")
                return Http(
                    422, {"message": "Unprocessable Entity", "errors": ["Line could not be resolved"]}
                )
            lines = range(first, last + 1)
            threads.append(Thread(_stored(comment["body"]), True, path, review["commit_id"], lines))
        self.reviews.append(_stored(review["body"]))
        self.threads += threads
        return Http(200, {})

    def _graphql(self, body):
        pull = {
            "comments": self._connection(self.comments, lambda i, comment: _node(f"IC_{i}", comment)),
            "reviewThreads": self._connection(self.threads, self._thread_node),
        }
        root = {
            "repository": lambda _, owner, name, **defaults: {
                "pullRequest": lambda _, number: {(REPOSITORY, NUMBER): pull}[f"{owner}/{name}", number]
            },
            "updateIssueComment": self._mutation("pull-requests", self.comments, "IC", "id"),
            "updatePullRequestReviewComment": self._mutation(
                "pull-requests", self.threads, "RC", "pullRequestReviewCommentId"
            ),
            "resolveReviewThread": self._mutation("contents", self.threads, "RT", "threadId", True),
            "unresolveReviewThread": self._mutation("contents", self.threads, "RT", "threadId", False),
        }
        result = graphql.graphql_sync(self.schemas.graphql, body["query"], root, None, body["variables"])
        errors = [{"type": "FORBIDDEN", "message": error.message} for error in result.errors or []]
        self.violations += [error["message"] for error in errors if error["message"] != _DENIED]
        return Http(200, {"data": result.data, "errors": errors} if errors else {"data": result.data})

    def _connection(self, items, node):
        def resolve(_, first, after=None):
            assert 1 <= first <= 100
            start = int(after or 0)
            stop = start + min(first, self.page_size)
            nodes = [node(index, item) for index, item in list(enumerate(items))[start:stop]]
            return {"nodes": nodes, "pageInfo": {"hasNextPage": stop < len(items), "endCursor": str(stop)}}

        return resolve

    def _thread_node(self, index, thread):
        lines = self.history.lines_now(thread)
        return {
            "id": f"RT_{index}",
            "path": thread.path,
            "isResolved": thread.is_resolved,
            "isOutdated": lines is None,
            "startLine": lines and lines[0],
            "line": lines and lines[-1],
            "comments": self._connection([thread], lambda *_: _node(f"RC_{index}", thread)),
        }

    def _mutation(self, permission, items, prefix, key, is_resolved=None):
        def resolve(_, input):
            if permission not in self.may_write:
                raise PermissionError(_DENIED)
            item = items[int(input[key].removeprefix(f"{prefix}_"))]
            assert item.is_ours
            if is_resolved is None:
                item.body = _stored(input["body"])
            else:
                item.is_resolved = is_resolved
            return {}

        return resolve


def _node(node_id, comment):
    return {"id": node_id, "body": comment.body, "viewerDidAuthor": comment.is_ours}


def _stored(body):
    assert 0 < len(body) <= _LONGEST_BODY
    return body.strip()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github = self.server.github
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        try:
            answer = github.answer(self.command, self.path, self.headers, body)
        except Exception as error:
            github.violations.append(repr(error))
            answer = Http(400, {"message": repr(error)})
        data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {**answer.headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
