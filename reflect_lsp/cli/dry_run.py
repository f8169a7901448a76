"""What `--dry-run` prints."""

from dataclasses import asdict

from reflect_lsp.app.estimating import DryRun
from reflect_lsp.report.contract import report_json
from reflect_lsp.report.escaping import as_json, for_logs
from reflect_lsp.report.sentences import counted
from reflect_lsp.text.printing import inert


def render(name: str, run: DryRun) -> str:
    estimate = run.estimate
    if name == "json":
        status = "incomplete" if run.failures else "dry-run"
        return as_json(report_json(run) | {"status": status, "estimate": asdict(estimate)})
    tokens = f"about {estimate.prompt_tokens:,} prompt tokens and at most {estimate.most_completion_tokens:,} in reply"
    lines = [
        f"Dry run over {counted(run.files, 'file')}: nothing was sent, and nothing is reviewed.",
        f"{counted(estimate.units, 'unit')} to review, {estimate.units_cached:,} cached.",
        f"{counted(estimate.requests, 'request')}, with {tokens}.",
    ]
    if estimate.most_cost:
        lines.append(f"Cost {estimate.prompt_cost:.4f} to {estimate.most_cost:.4f}.")
    lines.append("Look-ups, second opinions and fixes come on top, for what is found.")
    return for_logs("\n".join([*lines, *(f"note: {inert(note)}" for note in run.notes)]))
