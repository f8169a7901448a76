// A reporter for jest.
const { stripVTControlCharacters } = require("node:util");
const events = require("./events.cjs");

const STATUS = { passed: "passed", failed: "failed" };

function described(text, details) {
  const [message, ...frames] = stripVTControlCharacters(text).split(/\n(?= +at )/);
  const [, name = "", rest] = message.match(/^(?:(\w*Error)(?: \[\w+\])?: )?(.*)/s);
  const [, expected, actual] = rest.match(/\nExpected: (.*)\nReceived: (.*)/) ?? [];
  const isAssertion = details?.matcherResult || details?.code === "ERR_ASSERTION" || /^(expect|assert)\b/.test(rest);
  const differing = rest.match(/\n\+ Received.*\n(.*)/s)?.[1].match(/^[-+] .*/gm);
  const difference = differing && `expected (-) and got (+) differ: ${differing.join(" ")}`;
  const said = expected ? `got ${actual}, expected ${expected}` : (difference ?? rest);
  const causes = [...frames.join("\n").matchAll(/(?:\[cause\]|Cause):\s+(.*)/g)].map((found) => found[1]);
  return events.error(isAssertion ? "" : name, [said, ...causes].join(": "), frames.join("\n"));
}

module.exports = class Reporter {
  onTestFileStart(test) {
    events.emit({ file: test.path });
  }
  onTestCaseResult() {
    events.emit({});
  }
  onTestFileResult({ path: file }, result) {
    for (const test of result.testResults) {
      const error = test.failureMessages[0] && described(test.failureMessages[0], test.failureDetails?.[0]);
      const names = [...test.ancestorTitles, test.title];
      events.emit({ file, names, status: STATUS[test.status] ?? "skipped", error });
    }
    if (result.testExecError) {
      const { message = "", stack } = result.testExecError;
      const text = stack?.includes(message.trim()) ? stack : `${message}\n${stack ?? ""}`;
      events.emit({ file, names: [], status: "failed", error: described(text) });
    }
    events.emit({ file, ended: true });
  }
  onRunComplete() {
    events.emit({ done: true });
  }
};
