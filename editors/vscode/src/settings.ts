// What the server is told. It takes all of it as the user's own word, ahead of config.toml and the
// environment, so a default is never sent, and a workspace supplies only what pyproject.toml could.

import * as vscode from "vscode";
import manifest from "../package.json";

export const SECTION = "reflect";
const OWN_KEYS = ["serverPath"];
const SCOPES = new Map(
  manifest.contributes.configuration
    .flatMap((group) => Object.entries<{ scope: string } | undefined>(group.properties))
    .map(([name, property]) => [name.slice(SECTION.length + 1), property?.scope]),
);

/** The value in the user's own settings, whatever the workspace says. */
export function userSetting<T>(key: string): T | undefined {
  return vscode.workspace.getConfiguration(SECTION).inspect<T>(key)?.globalValue;
}

export function serverSettings(
  folder: vscode.Uri | undefined,
  interpreter?: string,
): Record<string, unknown> {
  const running = runningTools(folder);
  const settings: Record<string, unknown> = {
    python: interpreter,
    evidenceOnly: running.length > 0 ? running : undefined,
  };
  for (const [key, scope] of SCOPES) {
    const value = scope === "resource" ? folderSetting(key, folder) : userSetting(key);
    if (!OWN_KEYS.includes(key) && value !== undefined && value !== null && value !== "") {
      settings[key] = value;
    }
  }
  return settings;
}

export function affectsServer(event: vscode.ConfigurationChangeEvent): boolean {
  return [SECTION, "ruff", "ty", "go"].some((section) => event.affectsConfiguration(section));
}

/** In a remote window, machine settings are on the Remote tab only. */
export async function openSettings(query: string): Promise<void> {
  const command = vscode.env.remoteName ? "openRemoteSettings" : "openSettings";
  await vscode.commands.executeCommand(`workbench.action.${command}`, { query });
}

function folderSetting(key: string, folder: vscode.Uri | undefined): unknown {
  const configuration = vscode.workspace.getConfiguration(SECTION, folder);
  const layers = configuration.inspect(key);
  const chosen = layers?.workspaceFolderValue ?? layers?.workspaceValue ?? layers?.globalValue;
  return chosen === undefined ? undefined : configuration.get(key);
}

/** The tools whose own extension shows their diagnostics. VS Code lists only enabled extensions. */
function runningTools(folder: vscode.Uri | undefined): string[] {
  const setting = (name: string) => vscode.workspace.getConfiguration(undefined, folder).get(name);
  const shows = {
    ruff:
      vscode.extensions.getExtension("charliermarsh.ruff") &&
      setting("ruff.enable") !== false &&
      setting("ruff.lint.enable") !== false,
    ty: vscode.extensions.getExtension("astral-sh.ty") && setting("ty.diagnosticMode") !== "off",
    gopls: vscode.extensions.getExtension("golang.go") && setting("go.useLanguageServer") !== false,
  };
  return Object.entries(shows).flatMap(([tool, isShown]) => (isShown ? [tool] : []));
}
