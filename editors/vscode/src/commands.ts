// The commands of the palette and the menus. The server's own, `reflect.*`, are registered by the
// language client and take an argument, so these are named `reflect-lsp.*`.

import * as vscode from "vscode";
import manifest from "../package.json";
import { restoreDismissed } from "./dismissals";
import { activeFile, activeSelection } from "./documents";
import { VIEW } from "./review";
import type { Revisions } from "./revisions";
import { API_KEY, type Server } from "./server";
import { openSettings, SECTION, userSetting } from "./settings";

const PREFIX = "reflect-lsp.";
const LAST_RUN = vscode.Uri.from({ scheme: "reflect-run", path: "/Last run.diff" });
const NEVER_IN_PALETTE = manifest.contributes.menus.commandPalette.filter(({ when }) => when === "false");
const NOT_IN_MENU = [
  `${PREFIX}accept`,
  `${PREFIX}discard`,
  ...NEVER_IN_PALETTE.map(({ command }) => command),
];

export function registerCommands(
  server: Server,
  revisions: Revisions,
  secrets: vscode.SecretStorage,
  log: vscode.LogOutputChannel,
): vscode.Disposable {
  const lastRunChanged = new vscode.EventEmitter<vscode.Uri>();
  const commands: Record<string, (from?: string | vscode.Uri) => unknown> = {
    reviewFile: () => {
      const uri = fileOrWarning();
      return uri && server.execute("reflect.reviewFile", { uri });
    },
    reviewSelection: () => atSelection(server, "reflect.reviewSelection"),
    reviewChanges: () => reviewChanges(server),
    reviewChangesSince: async () => {
      const base = await vscode.window.showInputBox({
        title: "Review my changes",
        prompt: "Which branch or commit are they based on?",
        placeHolder: "origin/develop",
      });
      return base?.trim() && reviewChanges(server, base);
    },
    endReview: () => server.execute("reflect.endReview"),
    restoreDismissed: () => {
      const uri = (activeFile() ?? vscode.workspace.workspaceFolders?.[0]?.uri)?.toString();
      return uri && restoreDismissed(server, uri);
    },
    refineSelection: () => atSelection(server, "reflect.refine"),
    refineWithGoal: async () => {
      const goal = await vscode.window.showInputBox({
        title: "Refine the selection, or the function at the cursor",
        prompt: "What should the code do that it does not do now?",
        placeHolder: "Return 0 for an empty list",
      });
      return goal?.trim() && atSelection(server, "reflect.refine", goal);
    },
    cancel: () => server.execute("reflect.cancel"),
    showLastRun: () => {
      lastRunChanged.fire(LAST_RUN);
      return vscode.window.showTextDocument(LAST_RUN);
    },
    showLog: () => log.show(),
    restart: () => server.restart(),
    install: () => server.install(),
    setApiKey: () => setApiKey(secrets),
    allowRunning,
    showMenu,
    accept: (from) => revisions.decide(true, from),
    discard: (from) => revisions.decide(false, from),
  };
  return vscode.Disposable.from(
    lastRunChanged,
    vscode.workspace.registerTextDocumentContentProvider(LAST_RUN.scheme, {
      onDidChange: lastRunChanged.event,
      provideTextDocumentContent: async () =>
        (await server.execute<{ text: string }>("reflect.lastRun"))?.text ?? "The server is not running.",
    }),
    ...Object.entries(commands).map(([name, run]) => vscode.commands.registerCommand(PREFIX + name, run)),
  );
}

function fileOrWarning(): string | undefined {
  const file = activeFile();
  if (!file) {
    void vscode.window.showWarningMessage("Open the file or notebook that Reflect is to work on.");
  }
  return file?.toString();
}

async function reviewChanges(server: Server, base?: string): Promise<void> {
  const uri = activeFile()?.toString();
  await vscode.commands.executeCommand(`${VIEW}.focus`, { preserveFocus: true });
  await server.execute("reflect.reviewChanges", { uri, base });
}

async function atSelection(server: Server, command: string, goal?: string): Promise<void> {
  const selection = fileOrWarning() && activeSelection();
  if (!selection) {
    return;
  }
  const position = ({ line, character }: vscode.Position) => ({ line, character });
  const range = { start: position(selection.range.start), end: position(selection.range.end) };
  await server.execute(command, { uri: selection.uri.toString(), range, goal });
}

async function setApiKey(secrets: vscode.SecretStorage): Promise<void> {
  const entered = await vscode.window.showInputBox({
    title: "The API key of your model's endpoint",
    prompt: "It is kept in the system's keychain. Leave this empty to remove the stored key.",
    password: true,
    ignoreFocusOut: true,
  });
  if (entered !== undefined) {
    const key = entered.trim();
    await (key ? secrets.store(API_KEY, key) : secrets.delete(API_KEY));
    void vscode.window.showInformationMessage(`The API key is ${key ? "stored" : "removed"}.`);
  }
}

async function allowRunning(): Promise<void> {
  const folders = vscode.workspace.workspaceFolders ?? [];
  const folder = folders.length === 1 ? folders[0] : await vscode.window.showWorkspaceFolderPick();
  if (!folder) {
    return;
  }
  const detail =
    "Its tests, and examples that a model writes, will run in a sandbox to prove findings and check fixes. " +
    "To take this back, remove the folder from reflect.runFolders.";
  const question = `Let Reflect run the code in ${folder.name}?`;
  if (await vscode.window.showWarningMessage(question, { modal: true, detail }, "Allow")) {
    const allowed = new Set(userSetting<string[]>("runFolders")).add(folder.uri.fsPath);
    await vscode.workspace
      .getConfiguration(SECTION)
      .update("runFolders", [...allowed], vscode.ConfigurationTarget.Global);
  }
}

async function showMenu(): Promise<void> {
  const items = manifest.contributes.commands
    .filter(
      ({ command, enablement }) =>
        !NOT_IN_MENU.includes(command) && (!enablement || vscode.workspace.isTrusted),
    )
    .map(({ command, title }) => ({ label: title, run: () => vscode.commands.executeCommand(command) }));
  items.push({ label: "Settings", run: () => openSettings(`@ext:${manifest.publisher}.${manifest.name}`) });
  await (await vscode.window.showQuickPick(items, { title: "Reflect" }))?.run();
}
