"""Runs the tests of TypeScript and JavaScript, with vitest, jest or `node --test`."""
