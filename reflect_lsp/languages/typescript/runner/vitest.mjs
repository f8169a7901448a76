// A reporter for vitest. Its hooks have changed between versions, and its tree of tasks has not.
import events from "./events.cjs";

const STATUS = { pass: "passed", fail: "failed" };

function described(error) {
  const frames = error.stacks?.map(({ file, line, column }) => `at ${file}:${line}:${column}`);
  const place = error.loc?.line && `at ${error.loc.file ?? error.id}:${error.loc.line}:1`;
  const stack = [place, frames?.length ? frames.join("\n") : error.stack].filter(Boolean).join("\n");
  return events.error(error.name, events.withCauses(error), stack);
}

export default class Reporter {
  reported = new Set();

  onTaskUpdate() {
    events.emit({});
  }
  onCollected(files = []) {
    for (const file of files) events.emit({ file: file.filepath });
  }
  onTestModuleQueued(module) {
    events.emit({ file: module.moduleId });
  }
  onTestModuleEnd(module) {
    this.report(module.task);
  }
  onTestRunEnd(modules, errors) {
    this.onFinished(modules.map((module) => module.task), errors);
  }
  onFinished(files = [], errors = []) {
    for (const file of files) this.report(file);
    for (const error of errors) events.emit({ file: error.VITEST_TEST_PATH, stray: described(error) });
    events.emit({ done: true });
  }

  report(root) {
    if (this.reported.has(root.id)) return;
    this.reported.add(root.id);
    const file = root.filepath;
    const walk = (task, names) => {
      const error = task.result?.errors?.[0] && described(task.result.errors[0]);
      if (error || !task.tasks) {
        events.emit({ file, names, status: STATUS[task.result?.state] ?? "skipped", error });
      }
      for (const inner of task.tasks ?? []) walk(inner, [...names, inner.name]);
    };
    walk(root, []);
    // A file whose worker died has no final state.
    if (!["run", "queued", undefined].includes(root.result?.state) || root.mode === "skip") {
      events.emit({ file, ended: true });
    }
  }
}
