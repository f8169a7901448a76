// The server's process: starting it, telling it the settings, and starting it again.

import * as os from "node:os";
import * as vscode from "vscode";
import {
  CloseAction,
  DidChangeConfigurationNotification,
  ErrorAction,
  ExecuteCommandRequest,
  LanguageClient,
  type LanguageClientOptions,
  RevealOutputChannelOn,
  State,
} from "vscode-languageclient/node";
import { FILES, isAttached, NOTEBOOK } from "./documents";
import type { Installer } from "./install";
import { InstallError, locateServer, versionOf } from "./locate";
import type { Models } from "./models";
import { ASK, PREVIEW, REVIEW, STATUS, WITHDRAW } from "./protocol";
import type { Interpreters } from "./python";
import type { ReviewView } from "./review";
import type { Revisions } from "./revisions";
import { openSettings, serverSettings, userSetting } from "./settings";
import type { StatusItem } from "./status";

export const API_KEY = "apiKey";

const ABILITIES = {
  status: true,
  preview: true,
  previewFiles: true,
  messageInHover: true,
  models: true,
  review: true,
  keyAdvice: "the key with “Reflect: Set API Key”",
};
const MOST_CRASHES = 5;
const CRASH_WINDOW = 3 * 60_000;

export class Server {
  private client?: LanguageClient;
  private program?: string;
  private turn = Promise.resolve();

  constructor(
    private readonly secrets: vscode.SecretStorage,
    private readonly log: vscode.LogOutputChannel,
    private readonly interpreters: Interpreters,
    private readonly status: StatusItem,
    private readonly revisions: Revisions,
    private readonly installer: Installer,
    private readonly models: Models,
    private readonly view: ReviewView,
  ) {}

  /** Restarts take turns, so that two causes at once leave one process. */
  restart(): Promise<void> {
    this.turn = this.turn.then(async () => {
      await this.stop();
      await this.start().catch((error) => this.reportFailure(error));
    });
    return this.turn;
  }

  /** Takes its turn among the restarts, so that no server starts from half an environment. */
  install(): Promise<void> {
    this.turn = this.turn.then(async () => {
      await this.stop();
      try {
        await this.installer.install(await this.chosenInterpreters());
        await this.start();
      } catch (error) {
        this.reportFailure(error);
      }
    });
    return this.turn;
  }

  async stop(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.dispose().catch((error) => this.log.warn(`The server did not stop cleanly: ${error}`));
  }

  /** After a change of settings or of the interpreter, whose environment may hold another server. */
  async reconsider(): Promise<void> {
    await this.turn;
    if ((await this.locate().catch(() => this.program)) !== this.program) {
      await this.restart();
    } else if (this.client?.isRunning()) {
      // The server answers this by asking for each folder's settings.
      await this.client.sendNotification(DidChangeConfigurationNotification.type, { settings: {} });
    }
  }

  /** Undefined when there is no server, which the user has then been told. */
  async execute<T>(command: string, argument: object = {}): Promise<T | undefined> {
    await this.turn;
    if (!this.client?.isRunning()) {
      await this.restart();
    }
    const params = { command, arguments: [argument] };
    return this.client?.isRunning() ? this.client.sendRequest(ExecuteCommandRequest.type, params) : undefined;
  }

  private async locate(): Promise<string> {
    return locateServer(userSetting("serverPath"), await this.chosenInterpreters(), this.installer.python);
  }

  private async chosenInterpreters(): Promise<string[]> {
    const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri) ?? [undefined];
    const selected = await Promise.all(folders.map((folder) => this.interpreters.selected(folder)));
    const named = vscode.workspace.isTrusted ? userSetting<string>("python") : undefined;
    return [named, ...selected].flatMap((interpreter) => interpreter || []);
  }

  private async start(): Promise<void> {
    this.status.setServer("starting");
    this.program = undefined;
    this.program = await this.locate();
    this.log.info(`Starting ${this.program} (${await versionOf(this.program)})`);
    // The key goes by the environment, because a trace of the protocol would log it among the settings.
    const key = vscode.workspace.isTrusted ? await this.secrets.get(API_KEY) : undefined;
    const env = key ? { ...process.env, REFLECT_API_KEY: key } : process.env;
    // Not the workspace, whose files a relative entry of PATH or PYTHONPATH would reach.
    const executable = { command: this.program, args: ["serve"], options: { env, cwd: os.homedir() } };
    const client = new LanguageClient("reflect-lsp", "Reflect", executable, this.options());
    client.onNotification(STATUS, (status) => this.status.update(status));
    client.onNotification(REVIEW, (review) => this.view.update(review));
    client.onRequest(PREVIEW, async (preview) => ({ accepted: await this.revisions.offer(preview) }));
    client.onRequest(ASK, (question, token) => this.models.answer(question, token));
    client.onNotification(WITHDRAW, ({ uri }) => this.revisions.withdraw(uri));
    client.onDidChangeState(({ newState }) => {
      if (newState === State.Running) {
        this.status.setServer("running");
      } else if (newState !== State.Starting) {
        this.status.setServer("stopped");
        this.view.clear();
        this.revisions.withdraw(undefined, "The server stopped");
      }
    });
    this.client = client;
    await client.start();
  }

  private options(): LanguageClientOptions {
    let crashes: number[] = [];
    return {
      errorHandler: {
        error: () => ({ action: ErrorAction.Continue }),
        closed: () => {
          crashes = [...crashes.filter((time) => Date.now() - time < CRASH_WINDOW), Date.now()];
          if (crashes.length < MOST_CRASHES) {
            return { action: CloseAction.Restart, handled: true };
          }
          this.reportCrashes();
          return { action: CloseAction.DoNotRestart, handled: true };
        },
      },
      documentSelector: [...FILES, { notebook: NOTEBOOK, language: "python" }],
      diagnosticCollectionName: "reflect",
      outputChannel: this.log,
      revealOutputChannelOn: RevealOutputChannelOn.Never,
      initializationOptions: { client: { ...ABILITIES, trusted: vscode.workspace.isTrusted } },
      middleware: {
        didOpen: async (document, next) => (isAttached(document) ? next(document) : undefined),
        didChange: async (event, next) => (isAttached(event.document) ? next(event) : undefined),
        handleDiagnostics: (uri, diagnostics, next) => next(uri, diagnostics.map(withoutEvidence)),
        workspace: {
          configuration: ({ items }) =>
            Promise.all(
              items.map(async ({ scopeUri }) => {
                const folder = scopeUri ? vscode.Uri.parse(scopeUri) : undefined;
                return serverSettings(folder, await this.interpreters.selected(folder));
              }),
            ),
        },
      },
    };
  }

  private reportCrashes(): void {
    const message = `The server crashed ${MOST_CRASHES} times. The log says why, and “Reflect: Restart the Server” starts it again.`;
    this.status.setServer("stopped", message);
    const choices = [
      { title: "Restart the Server", run: () => this.restart() },
      { title: "Show Log", run: () => this.log.show() },
    ];
    void vscode.window.showErrorMessage(message, ...choices).then((choice) => choice?.run());
  }

  private reportFailure(error: unknown): void {
    const message =
      error instanceof InstallError ? error.message : `${this.program} did not start. The log says why.`;
    this.log.error(String(error));
    this.status.setServer("stopped", message);
    const choices = [
      { title: "Try Again", run: () => this.restart() },
      { title: "Open Settings", run: () => openSettings("reflect.serverPath") },
      { title: "Show Log", run: () => this.log.show() },
    ];
    if (error instanceof InstallError && error.canInstall) {
      choices.unshift({ title: "Install", run: () => this.install() });
    }
    void vscode.window.showErrorMessage(message, ...choices).then((choice) => choice?.run());
  }
}

/** VS Code shows the message right above the server's hover, which would then say everything twice. */
function withoutEvidence(
  diagnostic: vscode.Diagnostic & { data?: { grounding: string } },
): vscode.Diagnostic {
  const grounding = diagnostic.data?.grounding ?? "tool";
  diagnostic.message = `${diagnostic.message.split("\n")[0]}${grounding === "tool" ? "" : ` (${grounding})`}`;
  return diagnostic;
}
