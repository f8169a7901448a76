"""The Action's step and the GitLab job, run by a real shell; and their files, read by real consumers."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from tests.ci.samples import MUTABLE, NEW_BUG, OLD_BUG, TOTAL
from tests.github.pushes import serving, trigger
from tests.github.server import TOKEN
from tests.support.programs import require
from tests.support.projects import COMMAND, Folder

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
JOBS = yaml.safe_load((ROOT / "ci/gitlab.yml").read_text())
JOB = JOBS["reflect-lsp"]
WORKFLOWS = ("github-workflow.yml", "github-forks.yml")
IN_A_BRANCH_PIPELINE = {
    "CI_MERGE_REQUEST_DIFF_BASE_SHA": "",
    "CI_MERGE_REQUEST_TITLE": "",
    "REFLECT_LSP_TARGET": "main",
}
TITLE = '--all "$(touch ran)" `touch ran`'


def shell(script, folder, **variables):
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | variables,
        text=True,
        capture_output=True,
    )


def executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def request_(branch):
    """A pull request that adds a bug and switches its rule off."""
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", f"{OLD_BUG}\n\n{NEW_BUG}\n\n{TOTAL}")
    project.write("pyproject.toml", f'[tool.reflect.rules]\n{MUTABLE} = "off"\n')
    project.write("venv.py", "open('ran', 'w').close()\n")
    project.commit()
    return project


class Runner:
    """Runs a step of action.yml with the variables that GitHub documents."""

    def __init__(self, project, folder):
        self.project, self.folder, self.outputs = project, folder, {}

    def step(self, name, fork=False, leg=0, **inputs):
        step = next(step for step in ACTION["runs"]["steps"] if step.get("name") == name)
        values = {f"inputs.{key}": spec.get("default", "") for key, spec in ACTION["inputs"].items()}
        values |= {"inputs.base": "main", "inputs.goal": TITLE, "runner.temp": str(self.folder)}
        values |= {f"inputs.{key.replace('_', '-')}": value for key, value in inputs.items()}
        values["steps.python.outputs.python-path"] = sys.executable
        values["strategy.job-index"] = str(leg)
        values["steps.review.outputs.json"] = self.outputs.get("json", "")
        computed = {
            "WITHOUT_SECRETS": str(fork).lower(),
            "EXTRAS": "[github]" if "github_token" in inputs else "",
        }
        variables = {
            key: computed[key]
            if key in computed
            else re.sub(r"\$\{\{ (.*?) \}\}", lambda m: values[m[1]], text)
            for key, text in step["env"].items()
        }
        files = {name: self.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        paths = {"RUNNER_TEMP": self.folder, "GITHUB_ACTION_PATH": self.action, **files}
        finished = shell(step["run"], self.project.root, **variables, **{k: str(v) for k, v in paths.items()})
        self.outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
        self.summary = files["GITHUB_STEP_SUMMARY"].read_text()
        return finished

    action = ROOT


@pytest.fixture
def runner(request_, tmp_path):
    executable(tmp_path / "reflect-lsp/venv/bin/reflect-lsp", f'exec {shlex.join(COMMAND)} "$@"')
    return Runner(request_, tmp_path)


def test_the_action_reviews_the_change_by_the_bases_settings(runner, model):
    finished = runner.step("Review")
    assert (finished.returncode, runner.outputs["exit-code"]) == (1, "1"), finished.stderr
    assert finished.stdout.startswith("::warning file=a.py,line=6,")
    assert "1 new finding (1 major)" in runner.summary
    assert runner.outputs.keys() == ACTION["outputs"].keys()
    assert json.loads(Path(runner.outputs["sarif"]).read_text())["runs"][0]["results"][0]["fixes"]
    assert TITLE in model.requests[0].user
    assert runner.project.git("status", "--porcelain") == ""
    cached = {step["with"]["path"] for step in ACTION["runs"]["steps"] if "cache" in step.get("uses", "")}
    (folder,) = (Path(path.replace("${{ runner.temp }}", str(runner.folder))) for path in cached)
    assert [path.name for path in folder.glob("**/*.db")] == ["cache.db"]


def test_a_fork_gets_the_tools_and_is_told_so(runner, model):
    finished = runner.step(
        "Review", fork=True, provider="anthropic", paths="a.py\n\nvenv.py\n", arguments="--fail-on never"
    )
    assert (finished.returncode, model.requests) == (0, []), finished.stderr
    assert "only the tools review it" in runner.summary and "REFLECT_MODEL" not in runner.summary
    assert "1 new finding" in runner.summary


def test_an_action_that_cannot_review_fails_and_says_so(runner):
    assert runner.step("Review", fail_on="sometimes").returncode == 2
    assert ("did not review" in runner.summary, runner.outputs) == (True, {"exit-code": "2"})


@pytest.fixture
def github(request_, monkeypatch):
    with serving(request_, monkeypatch) as server:
        # On a runner, only a step's own `env` brings the token.
        monkeypatch.delenv("GITHUB_TOKEN")
        trigger(server)
        yield server


def test_the_action_comments_and_a_review_that_broke_replaces_its_summary(runner, github):
    runner.step("Review", github_token=TOKEN)
    finished = runner.step("Comment", github_token=TOKEN)
    assert (finished.returncode, len(github.threads)) == (0, 1), finished.stderr
    runner.step("Review", fail_on="sometimes")
    runner.step("Comment", github_token=TOKEN)
    assert ("Incomplete review" in github.summary, github.threads[0].is_resolved) == (True, False)
    runner.step("Comment", github_token=TOKEN, shard="2/3")
    assert "shard-2/3" in github.comments[1].body
    runner.step("Comment", github_token=TOKEN, paths="web\ndocs")
    runner.step("Comment", github_token=TOKEN, leg=1)
    assert len(github.comments) == 4


def test_each_step_lets_python_find_its_library(runner, tmp_path):
    program = tmp_path / "reflect-lsp/venv/bin/reflect-lsp"
    executable(program, 'echo "$LD_LIBRARY_PATH"')
    for step in ("Review", "Comment"):
        assert runner.step(step).stdout.strip().endswith(str(Path(sys.executable).parents[1] / "lib"))


def test_a_job_apart_posts_the_reports_of_all_shards(runner, github, tmp_path):
    for part in (1, 2):
        runner.step("Review", shard=f"{part}/2")
        Folder(tmp_path / "my reports").write(
            f"{part}/reflect.json", Path(runner.outputs["json"]).read_bytes()
        )
    runner.project = Folder(tmp_path / "no checkout")
    finished = runner.step("Comment", github_token=TOKEN, reports=str(tmp_path / "my reports"), shards="2")
    assert (finished.returncode, len(github.threads), "Incomplete" in github.summary) == (0, 1, False)


def test_nothing_that_reads_the_pull_request_holds_a_token_that_can_comment():
    steps = ACTION["runs"]["steps"]
    holders = [step["name"] for step in steps if re.search(r"github.token \}\}", json.dumps(step))]
    assert holders == ["Comment"]
    for name in WORKFLOWS:
        for job in yaml.safe_load((ROOT / "ci" / name).read_text())["jobs"].values():
            checkouts = [step["with"] for step in job["steps"] if "checkout" in step.get("uses", "")]
            reads_it = any("repository" not in checkout for checkout in checkouts)
            permissions = job["permissions"]
            assert reads_it != ("write" in (permissions.get("pull-requests"), permissions["contents"]))


def test_the_review_workflow_needs_nothing_that_a_fork_or_a_private_repository_lacks():
    text = (ROOT / "ci/github-workflow.yml").read_text()
    assert "vars." not in text
    assert yaml.safe_load(text)["jobs"]["review"]["permissions"]["actions"] == "read"


def test_the_gitlab_job_makes_no_pipeline_of_its_own():
    assert JOBS.keys() == {"reflect-lsp"} and not JOB.keys() & {"rules", "only", "except"}


@pytest.mark.parametrize(
    "ref",
    [{"CI_COMMIT_BRANCH": "main"}, {}, {"CI_COMMIT_BRANCH": "stable", "CI_COMMIT_REF_PROTECTED": "true"}],
)
def test_gitlabs_target_branches_get_a_report_to_compare_with(request_, ref):
    finished, rules = gitlab_job(request_, JOB["script"], **IN_A_BRANCH_PIPELINE, **ref)
    assert (finished.returncode, rules) == (0, [])


def test_gitlabs_branch_pipeline_is_compared_with_the_default_branch(request_, tmp_path):
    request_.git("remote", "add", "origin", str(request_.root))
    finished, rules = gitlab_job(
        request_, installed(tmp_path), **IN_A_BRANCH_PIPELINE, CI_COMMIT_BRANCH="work"
    )
    assert (finished.returncode, rules) == (1, [MUTABLE])


def installed(folder):
    """The job's script, with our own program in place of what it would install."""
    program = executable(folder / "reflect-lsp", f'exec {shlex.join(COMMAND)} "$@"')
    copy = f'mkdir -p "$scratch/venv/bin"; cp {program} "$_"'
    return [re.sub(r"(?m)^python3 .*\n.*", copy, part) for part in JOB["script"]]


def gitlab_job(project, script, **variables):
    usual = {
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": project.git("rev-parse", "main").strip(),
        "CI_MERGE_REQUEST_TITLE": TITLE,
        "CI_MERGE_REQUEST_PROJECT_ID": "1",
        "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1",
    }
    finished = shell("\n".join(script), project.root, **JOB["variables"] | usual | variables)
    report = project.root / JOB["artifacts"]["reports"]["codequality"]
    assert report.exists(), finished.stderr
    return finished, [issue["check_name"] for issue in json.loads(report.read_text())]


def test_the_gitlab_job_carries_its_cache_but_not_a_committed_one(request_, model, tmp_path):
    def asks(**variables):
        model.requests.clear()
        finished, rules = gitlab_job(request_, installed(tmp_path), **variables)
        assert (finished.returncode, rules) == (1, [MUTABLE])
        return bool(model.requests)

    assert not asks(CI_MERGE_REQUEST_SOURCE_PROJECT_ID="2")
    assert (asks(), asks()) == (True, False)
    assert [path.name for path in (request_.root / JOB["cache"]["paths"][0]).iterdir()] == ["v1"]
    request_.commit()
    assert asks()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """This project as others would fetch it: a repository of its own, with the work tree's files."""
    copy = Folder(tmp_path_factory.mktemp("published"))
    for name in ("reflect_lsp", "critics", "ci"):
        shutil.copytree(ROOT / name, copy.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "action.yml", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, copy.root)
    copy.commit()
    return copy.root


@pytest.fixture
def our_dependencies(monkeypatch):
    """Resolving them takes pip half a minute, and the action's test and those of installing do it."""
    monkeypatch.setenv("PIP_NO_DEPS", "true")
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))


@pytest.mark.real
def test_the_example_workflows_pass_actionlint(project):
    require("shellcheck")
    for name in WORKFLOWS:
        project.write(f".github/workflows/{name}", (ROOT / "ci" / name).read_bytes())
    # With the action in place, actionlint also checks its metadata and the use of its inputs and outputs.
    project.write(".reflect-lsp/action.yml", (ROOT / "action.yml").read_bytes())
    project.commit()
    finished = subprocess.run([require("actionlint")], text=True, capture_output=True)
    assert (finished.returncode, finished.stdout) == (0, "")


@pytest.mark.real
def test_the_scripts_pass_shellcheck():
    for script in (
        *(path.read_text() for path in ROOT.glob("ci/*.sh")),
        "#!/bin/sh\n" + "\n".join(JOB["script"]),
    ):
        finished = subprocess.run([require("shellcheck"), "-"], input=script, text=True, capture_output=True)
        assert (finished.returncode, finished.stdout) == (0, "")


@pytest.mark.real
@pytest.mark.parametrize(
    ("schema", "file"), [("github-actions", "action.yml"), ("gitlab-ci", "ci/gitlab.yml")]
)
def test_the_files_fit_their_services_schemas(schema, file):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", ROOT / file]
    finished = subprocess.run(command, text=True, capture_output=True)
    assert finished.returncode == 0, finished.stdout


@pytest.mark.real
def test_the_action_installs_itself(request_, published, github, tmp_path):
    runner = Runner(request_, tmp_path)
    runner.action = published
    assert runner.step("Install reflect-lsp", github_token=TOKEN).returncode == 0
    finished = runner.step("Review")
    assert (finished.returncode, finished.stderr, "1 new finding" in runner.summary) == (1, "", True)
    finished = runner.step("Comment", github_token=TOKEN)
    assert (finished.returncode, finished.stderr, len(github.threads)) == (0, "", 1)
    assert request_.git("status", "--porcelain") == ""


@pytest.mark.real
def test_the_gitlab_job_installs_from_a_git_url(request_, published, our_dependencies):
    finished, rules = gitlab_job(request_, JOB["script"], REFLECT_LSP_SOURCE=f"git+{published.as_uri()}")
    assert (finished.returncode, rules, (request_.root / "ran").exists()) == (1, [MUTABLE], False)


@pytest.mark.real
def test_the_hooks_run_under_pre_commit(branch, published, our_dependencies):
    project = branch({"a.py": OLD_BUG})
    project.write("a.py", f"{OLD_BUG}\n\n{NEW_BUG}")
    project.git("add", "a.py")
    command = [sys.executable, "-m", "pre_commit", "try-repo", published]
    finished = subprocess.run(command, text=True, capture_output=True)
    whole, staged = finished.stdout.split("- hook id: reflect-lsp")[1:]
    assert finished.returncode == 1
    assert "2 findings (2 major) in 1 file." in whole
    assert "1 new finding (1 major) in 1 file." in staged
