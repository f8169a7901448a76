// A reporter for `node --test`, on one file.
import events from "./events.cjs";

function described(error) {
  const cause = error.cause ?? error;
  const isComparison = cause.code === "ERR_ASSERTION" && cause.generatedMessage && /^(deep|strict)\w*Equal$/.test(cause.operator);
  const message = isComparison ? events.compared(cause.actual, cause.expected) : cause.message ?? cause;
  return events.error(cause.name, message, cause.stack);
}

export default async function* reporter(source) {
  const names = [];
  yield events.line({ file: "" });
  for await (const { type, data } of source) {
    if (type === "test:stderr" || type === "test:stdout") {
      yield data.message.endsWith("\n") ? data.message : `${data.message}\n`;
    } else if (type === "test:start") {
      names.splice(data.nesting, Infinity, data.name);
    } else if (type === "test:complete") {
      yield events.line({});
    } else if (type === "test:pass" || type === "test:fail") {
      const { error, type: kind } = data.details;
      // The file stands as a test where it has none, or where its process fails.
      const isFile = data.nesting === 0 && data.line === 1 && data.column === 1 && data.file?.endsWith(data.name);
      const isSummary = error ? error.failureType === "subtestsFailed" : kind === "suite";
      const isSkipped = data.skip || data.todo || error?.failureType === "cancelledByParent" && /before its parent/.test(error.message);
      if (isFile && error && !isSummary) {
        yield events.line({ file: "", died: error.signal ?? `exit code ${error.exitCode}` });
      } else if (!isFile && !isSummary) {
        yield events.line({
          file: "",
          names: [...names.slice(0, data.nesting), data.name],
          status: isSkipped ? "skipped" : error ? "failed" : "passed",
          error: error && described(error),
        });
      }
    }
  }
  yield events.line({ file: "", ended: true, done: true });
}
