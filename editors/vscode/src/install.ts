// Installing the server from the wheel that this extension carries, into an environment of its own.

import { execFile } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";
import manifest from "../package.json";
import { InstallError, pythons } from "./locate";

const IS_RECENT = "import sys; sys.exit(sys.version_info < (3, 11))";

export class Installer {
  /** The environment's interpreter. Each version of the extension has its own. */
  readonly python: string;
  private readonly environment: string;
  private readonly wheels: string;

  constructor(
    context: vscode.ExtensionContext,
    private readonly log: vscode.LogOutputChannel,
  ) {
    this.environment = path.join(context.globalStorageUri.fsPath, `server-${manifest.version}`);
    const inside = process.platform === "win32" ? "Scripts/python.exe" : "bin/python";
    this.python = path.join(this.environment, inside);
    this.wheels = context.asAbsolutePath("server");
  }

  /** Throws InstallError. */
  async install(interpreters: string[]): Promise<void> {
    const shown = { location: vscode.ProgressLocation.Notification, title: "Installing the Reflect server" };
    await vscode.window.withProgress(shown, async () => {
      const wheel = fs.readdirSync(this.wheels).find((name) => name.endsWith(".whl")) ?? "";
      await this.run(await this.recent(interpreters), "-m", "venv", "--clear", this.environment);
      await this.run(this.python, "-m", "pip", "install", "--quiet", path.join(this.wheels, wheel));
    });
  }

  private async recent(interpreters: string[]): Promise<string> {
    for (const python of pythons(interpreters)) {
      try {
        await this.run(python, "-c", IS_RECENT);
        return python;
      } catch {
        this.log.info(`${python} is older than Python 3.11, or does not run`);
      }
    }
    throw new InstallError("The server needs Python 3.11 or later, and none was found.", true);
  }

  private async run(python: string, ...words: string[]): Promise<void> {
    this.log.info([python, ...words].join(" "));
    try {
      await promisify(execFile)(python, ["-I", ...words], { cwd: os.homedir() });
    } catch (error) {
      const { stdout = "", stderr = "" } = error as { stdout?: string; stderr?: string };
      this.log.info(stdout + stderr);
      const reason = (stdout + stderr).trim().split("\n").at(-1) || String(error);
      throw new InstallError(`${reason.replace(/\.$/, "")}. The server was not installed.`, true);
    }
  }
}
