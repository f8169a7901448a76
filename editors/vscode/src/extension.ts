// Puts the parts together, and says which events reach the server.

import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { Installer } from "./install";
import { Models } from "./models";
import { Interpreters } from "./python";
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
  const server = new Server(
    secrets,
    log,
    interpreters,
    status,
    revisions,
    new Installer(context, log),
    models,
  );
  running = server;
  subscriptions.push(
    log,
    interpreters,
    status,
    revisions,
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
