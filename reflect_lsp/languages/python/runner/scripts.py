"""A model's script, run at the base and at the head."""

from reflect_lsp.languages.python.runner.dating import Dating
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunOptions
from reflect_lsp.languages.running.sentences import before_and_after
from reflect_lsp.repo.change import Change
from reflect_lsp.store.memo import Codec, Recording

_CODEC = Codec[str](str, str)
_SHOWN = 1500


async def on_both_versions(head: ModuleRunner, change: Change, dating: Dating, source: str) -> str | None:
    """None when it is not cached and nothing may run. Raises RunnerError."""
    context, script = head.context, Example("script", "", source)

    async def run(recording: Recording) -> str:
        now = await _outcome(head, script)
        context.sources.record(recording, head.needs_of([now]))
        recording.lasts &= now.status != "slow"
        base = await dating.base_runner(head.path, or_empty=True)
        if base is None:
            return before_and_after(None, _told(now, head))
        async with base:
            return before_and_after(_told(await _outcome(base, script), base), _told(now, head))

    key = context.key("script", head.path, source, change.base and change.base.tree.commit)
    return await context.memo.get(key, _CODEC, run if context.may_run else None, context.sources)


async def _outcome(runner: ModuleRunner, script: Example) -> Outcome:
    module = (await runner.load()).module
    if module.status != "passed":
        return Outcome(
            status="blocked", message=f"{runner.path} cannot be imported: {module.error} {module.message}"
        )
    return (await runner.run([script], RunOptions(trace="calls")))[0]


def _told(outcome: Outcome, runner: ModuleRunner) -> str:
    printed = (outcome.actual or "").rstrip()
    lines = [printed if len(printed) <= _SHOWN else printed[:_SHOWN] + "..."] if printed else []
    where = " at {}:{}".format(*outcome.frames[-1]) if outcome.frames else ""
    if outcome.status in ("hung", "slow"):
        lines.append(f"(it did not finish{where})")
    elif outcome.status == "failed":
        lines.append(f"(it raised {outcome.error}{where}: {outcome.message})")
    elif outcome.status != "passed":
        lines.append(f"(it could not be run: {outcome.message})")
    return "\n".join(lines).replace(str(runner.context.sources.folder), ".") or "(it printed nothing)"
