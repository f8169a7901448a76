// What the three reporters print: a line for each event, in one shape. events.py reads it.
const { inspect, stripVTControlCharacters: plain } = require("node:util");

const write = process.stdout.write.bind(process.stdout);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most)}...` : text);

// Cutting a text can leave half of a surrogate pair, for which the whole event would be refused.
const wellFormed = (key, value) => (typeof value === "string" ? Buffer.from(value).toString() : value);

exports.emit = (event) => write(`\n::reflect-event ${JSON.stringify(event, wellFormed)}\n`);

exports.compared = (actual, expected) => {
  const shown = (value) => cut(inspect(value, { depth: 3, breakLength: Infinity }), 300);
  return `got ${shown(actual)}, expected ${shown(expected)}`;
};

// `fetch` and many drivers say only in a cause that it was the network.
exports.withCauses = (error) => {
  const messages = [];
  for (let each = error; each && messages.length < 5; each = each.cause ?? each.errors?.[0]) {
    messages.push(each.message ?? each);
  }
  return messages.filter(Boolean).map(String).join(": ");
};

exports.error = (name, message, stack) => ({
  name: String(name ?? ""),
  message: cut(plain(String(message ?? "")), 2000),
  stack: plain(String(stack ?? "")).slice(-6000),
});
