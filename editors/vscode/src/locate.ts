// Finding the server: the setting, the selected Python environment, then PATH.

import { execFile } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";

const SUFFIX = process.platform === "win32" ? ".exe" : "";
const NAME = `reflect-lsp${SUFFIX}`;
const PYTHONS = ["python3", "python", "python3.14", "python3.13", "python3.12", "python3.11"];

/** The message tells the user what to do. */
export class InstallError extends Error {
  constructor(
    message: string,
    readonly canInstall = false,
  ) {
    super(message);
  }
}

export function locateServer(
  configured: string | undefined,
  interpreters: string[],
  ownPython: string,
): string {
  const candidates = configured
    ? [fromSetting(configured)]
    : [...usualPlaces(interpreters), path.join(path.dirname(ownPython), NAME)];
  const found = candidates.filter(isProgram);
  const allowed = found.find(isAllowed);
  if (allowed) {
    return allowed;
  }
  if (found.length > 0) {
    throw new InstallError(
      "The only reflect-lsp is inside this workspace, and Restricted Mode runs nothing from there. " +
        "Trust the workspace, or install the server outside it.",
      !configured,
    );
  }
  throw new InstallError(
    configured
      ? `reflect.serverPath names ${configured}, which is not the absolute path of a program.`
      : "The reflect-lsp server is not installed. Install puts it in an environment of its own, with " +
          "its dependencies from PyPI. Or run `pipx install /path/to/clone`, or set reflect.serverPath.",
    !configured,
  );
}

/** The interpreters that may make the server's environment, the selected ones first. */
export function pythons(interpreters: string[]): string[] {
  const folders = (process.env.PATH ?? "").split(path.delimiter);
  const onPath = PYTHONS.flatMap((name) => folders.map((folder) => path.join(folder, name + SUFFIX)));
  return [...interpreters, ...onPath].filter(isProgram).filter(isAllowed);
}

/** Asked first, because the language client meets a broken install with five retries and a dialog for each. */
export function versionOf(program: string): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(program, ["--version"], { cwd: os.homedir(), timeout: 60_000 }, (error, stdout, stderr) => {
      if (error) {
        const reason = stderr.trim().split("\n").at(-1) || error.message;
        reject(new InstallError(`${program} does not run: ${reason}`));
      } else {
        resolve(stdout.trim());
      }
    });
  });
}

function fromSetting(configured: string): string {
  return configured.replace(/^~(?=[/\\])/, () => os.homedir());
}

function usualPlaces(interpreters: string[]): string[] {
  const environments = interpreters.map((interpreter) => path.dirname(interpreter));
  return [
    // conda on Windows keeps the interpreter above its scripts.
    ...environments.flatMap((folder) => [folder, path.join(folder, "Scripts")]),
    ...(process.env.PATH ?? "").split(path.delimiter),
    // pipx and uv install here, and an editor that is started from the desktop may not have it on PATH.
    path.join(os.homedir(), ".local", "bin"),
  ].map((folder) => path.join(folder, NAME));
}

function isAllowed(program: string): boolean {
  return vscode.workspace.isTrusted || !isInWorkspace(program);
}

function isProgram(file: string): boolean {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return path.isAbsolute(file) && fs.statSync(file).isFile();
  } catch {
    return false;
  }
}

/** A link counts when either of its ends is inside. */
function isInWorkspace(program: string): boolean {
  const folders = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
  const places = [fs.realpathSync(path.dirname(program)), fs.realpathSync(program)];
  return folders
    .filter((folder) => fs.existsSync(folder))
    .flatMap((folder) => places.map((place) => path.relative(fs.realpathSync(folder), place)))
    .some((relative) => relative.split(path.sep)[0] !== ".." && !path.isAbsolute(relative));
}
