// The interpreter that is selected in the Python extension, where that is installed.

import * as vscode from "vscode";

interface Environments {
  getActiveEnvironmentPath(resource?: vscode.Uri): { path: string };
  resolveEnvironment(path: { path: string }): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
  onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
}

export class Interpreters implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  private subscription?: vscode.Disposable;
  readonly onDidChange = this.changed.event;

  constructor(private readonly log: vscode.LogOutputChannel) {}

  async selected(folder?: vscode.Uri): Promise<string | undefined> {
    const extension = vscode.extensions.getExtension<{ environments: Environments }>("ms-python.python");
    // A workspace can select its own interpreter, and resolving one runs it.
    if (!extension || !vscode.workspace.isTrusted) {
      return undefined;
    }
    try {
      const { environments } = await extension.activate();
      this.subscription ??= environments.onDidChangeActiveEnvironmentPath(() => this.changed.fire());
      const resolved = await environments.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
      return resolved?.executable.uri?.fsPath;
    } catch (error) {
      this.log.warn(`The Python extension did not name an interpreter: ${error}`);
      return undefined;
    }
  }

  dispose(): void {
    this.subscription?.dispose();
    this.changed.dispose();
  }
}
