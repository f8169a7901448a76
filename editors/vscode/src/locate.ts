// Finding the server: the setting, the selected Python environment, then PATH.

import { execFile } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";

const NAME = process.platform === "win32" ? "reflect-lsp.exe" : "reflect-lsp";

/** The message tells the user what to do. */
export class InstallError extends Error {}

export function locateServer(configured: string | undefined, interpreters: string[]): string {
  const candidates = configured ? [fromSetting(configured)] : usualPlaces(interpreters);
  const found = candidates.filter(isProgram);
  const allowed = found.find((program) => vscode.workspace.isTrusted || !isInWorkspace(program));
  if (allowed) {
    return allowed;
  }
  if (found.length > 0) {
    throw new InstallError(
      "The only reflect-lsp is inside this workspace, and Restricted Mode runs nothing from there. " +
        "Trust the workspace, or install the server outside it.",
    );
  }
  throw new InstallError(
    configured
      ? `reflect.serverPath names ${configured}, which is not the absolute path of a program.`
      : "The reflect-lsp server is not installed. Run `pipx install /path/to/clone` with your clone of " +
          "its repository, or set reflect.serverPath.",
  );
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
