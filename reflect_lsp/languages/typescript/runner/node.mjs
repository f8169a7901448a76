// `node --test` on some files, through its own API: only a stream for each file tells whose an event is.
// Run as `node.mjs ONLY WITHOUT FILE...`, where the first two are patterns for the names of tests, or empty.
import { availableParallelism } from "node:os";
import { run } from "node:test";
import { stripVTControlCharacters } from "node:util";
import events from "./events.cjs";

const [only, without, ...files] = process.argv.slice(2);

function described(error) {
  const cause = error.cause ?? error;
  const isComparison = cause.generatedMessage && /^(deep|strict)\w*Equal$/.test(cause.operator);
  const message = isComparison ? events.compared(cause.actual, cause.expected) : events.withCauses(cause);
  return events.error(cause.name, message, cause.stack);
}

async function test(file) {
  const names = [];
  let output = "";
  events.emit({ file });
  const chosen = { testNamePatterns: only || undefined, testSkipPatterns: without || undefined };
  for await (const { type, data } of run({ files: [file], ...chosen })) {
    if (type === "test:stderr" || type === "test:stdout") {
      const text = data.message.endsWith("\n") ? data.message : `${data.message}\n`;
      output = (output + stripVTControlCharacters(text)).slice(-8000);
      process.stdout.write(text);
    } else if (type === "test:start") {
      names.splice(data.nesting, Infinity, data.name);
    } else if (type === "test:complete") {
      events.emit({});
    } else if (type === "test:pass" || type === "test:fail") {
      const { error, type: kind } = data.details;
      // The file stands as a test where it has none, or where its process fails.
      const isFile = data.nesting === 0 && data.line === 1 && data.column === 1 && file.endsWith(data.name);
      const isSummary = error ? error.failureType === "subtestsFailed" : kind === "suite";
      const isSkipped = data.skip || data.todo || /before its parent/.test(error?.message);
      if (isFile && error && !isSummary) {
        events.emit({ file, died: error.signal ?? `exit code ${error.exitCode}`, output });
      } else if (!isFile && !isSummary) {
        events.emit({
          file,
          names: [...names.slice(0, data.nesting), data.name],
          status: isSkipped ? "skipped" : error ? "failed" : "passed",
          error: error && described(error),
        });
      }
    }
  }
  events.emit({ file, ended: true });
}

const stated = process.execArgv.join(" ").match(/--test-concurrency=(\d+)/);
const atOnce = Math.max(1, Number(stated?.[1] ?? availableParallelism() - 1));
const takeTurns = async () => {
  while (files.length) await test(files.shift());
};
await Promise.all(Array.from({ length: atOnce }, takeTurns));
events.emit({ done: true });
