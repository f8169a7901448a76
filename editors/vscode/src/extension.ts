// Puts the parts together, and says which events reach the server.

import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { registerFindingCommands } from "./findings";
import { Installer } from "./install";
import { Models } from "./models";
import { Interpreters } from "./python";
import { ReviewView } from "./review";
import { Revisions } from "./revisions";
import { Server } from "./server";
import { affectsServer, SECTION } from "./settings";
import { StatusItem } from "./status";

let running: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { secrets, subscriptions } = context;
  const log = vscode.window.createOutputChannel("Reflect", { log: true });
  const interpreters = new Interpreters(log);
  const status = new StatusItem();
  const revisions = new Revisions();
  const models = new Models(context.languageModelAccessInformation);
  const view = new ReviewView();
  const installer = new Installer(context, log);
  const server = new Server(secrets, log, interpreters, status, revisions, installer, models, view);
  running = server;
  subscriptions.push(
    log,
    interpreters,
    status,
    revisions,
    view,
    registerFindingCommands(server),
    vscode.commands.registerCommand("reflect-lsp.chooseModel", () => models.choose()),
    registerCommands(server, revisions, secrets, log),
    // Trust and the key are given to the server only as it starts.
    vscode.workspace.onDidGrantWorkspaceTrust(() => server.restart()),
    secrets.onDidChange(() => server.restart()),
    interpreters.onDidChange(() => server.reconsider()),
    vscode.extensions.onDidChange(() => server.reconsider()),
    vscode.workspace.onDidChangeConfiguration(async (event) => {
      if (event.affectsConfiguration(`${SECTION}.serverPath`)) {
        await server.restart();
      } else if (affectsServer(event)) {
        await server.reconsider();
      }
    }),
  );
  void server.restart();
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
