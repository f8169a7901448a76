// The status bar item: how the active file's review stands, with the model and today's spend.

import * as vscode from "vscode";
import { activeFile } from "./documents";
import type { Status } from "./protocol";

type ServerState = "starting" | "running" | "stopped";

const LOOKS: Record<Status["state"], { icon: string; meaning: string }> = {
  reviewing: { icon: "sync~spin", meaning: "A review is under way." },
  clean: { icon: "check", meaning: "Every critic has passed this text." },
  findings: { icon: "warning", meaning: "Hover over a squiggle for the evidence." },
  partial: { icon: "circle-large-outline", meaning: "Not all of it is reviewed:" },
  failed: { icon: "error", meaning: "There may be faults that are not shown:" },
  stale: { icon: "edit", meaning: "Save to review it:" },
  skipped: { icon: "circle-slash", meaning: "This file is" },
};

export class StatusItem implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Right, 101);
  private readonly statuses = new Map<string, Status>();
  private readonly subscriptions = [
    this.item,
    vscode.window.onDidChangeActiveTextEditor(() => this.render()),
    vscode.window.onDidChangeActiveNotebookEditor(() => this.render()),
    // A change of language closes the document and opens it again.
    vscode.workspace.onDidOpenTextDocument(() => this.render()),
    vscode.workspace.onDidCloseTextDocument(({ uri }) => this.statuses.delete(uri.toString())),
    vscode.workspace.onDidCloseNotebookDocument(({ uri }) => this.statuses.delete(uri.toString())),
  ];
  private server: ServerState = "starting";
  private problem?: string;
  /** The day's spend is the same for every file, so the newest figure serves them all. */
  private today = { tokens: 0, cost: 0 };

  constructor() {
    this.item.name = "Reflect";
    this.item.command = "reflect-lsp.showMenu";
  }

  setServer(state: ServerState, problem?: string): void {
    this.server = state;
    this.problem = problem;
    this.statuses.clear();
    this.render();
  }

  update(status: Status): void {
    this.statuses.set(vscode.Uri.parse(status.uri).toString(), status);
    this.today = status.model ? status.today : this.today;
    this.render();
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private render(): void {
    const file = activeFile();
    // The palette cannot tell by itself: a notebook has no language until a cell is being edited.
    void vscode.commands.executeCommand("setContext", "reflect-lsp.hasFile", file !== undefined);
    if (!file) {
      this.item.hide();
      return;
    }
    const status = this.statuses.get(file.toString());
    if (this.server === "stopped") {
      this.show(
        "$(error) Reflect: not running",
        [
          this.problem ??
            "The server stopped. The log says why, and “Reflect: Restart the Server” starts it again.",
        ],
        true,
      );
    } else if (status) {
      const { icon, meaning } = LOOKS[status.state];
      const [source, explanation] = this.source(status);
      const running = status.run
        ? `Code may be run${status.ran ? `: ${status.ran}` : ""}.`
        : "No code is run.";
      const isSkipped = status.state === "skipped";
      const lines = [`${meaning} ${status.detail}`, ...(isSkipped ? [] : [explanation, running])];
      const text = [summary(status), status.ran, isSkipped ? "" : source].filter(Boolean).join(" · ");
      this.show(`$(${icon}) Reflect: ${text}`, lines, status.state === "failed");
    } else {
      this.show("$(sync~spin) Reflect: starting", ["Waiting for the server."], false);
    }
  }

  private source(status: Status): [string, string] {
    if (!vscode.workspace.isTrusted) {
      return ["tools only", "In Restricted Mode no code is sent to a model."];
    }
    if (!status.model) {
      return [
        status.run ? "no model" : "tools only",
        "No model is in use, so no code leaves this machine. “Reflect: Use a Model of VS Code” or reflect.provider chooses one.",
      ];
    }
    const { tokens, cost } = this.today;
    const compact = new Intl.NumberFormat("en", { notation: "compact" }).format(tokens);
    const spend = `${compact} tokens${cost ? `, cost ${cost.toFixed(2)}` : ""}`;
    return [`${status.model} · ${spend} today`, `${tokens.toLocaleString("en")} tokens were spent today.`];
  }

  private show(text: string, lines: string[], isFailure: boolean): void {
    this.item.text = text;
    this.item.tooltip = lines.join("\n");
    this.item.backgroundColor = isFailure
      ? new vscode.ThemeColor("statusBarItem.errorBackground")
      : undefined;
    this.item.show();
  }
}

function summary({ state, findings, elsewhere }: Status): string {
  const words: string[] = state === "findings" ? [] : [state === "stale" ? "edited" : state];
  if (findings > 0 && state !== "reviewing") {
    words.push(`${findings} finding${findings === 1 ? "" : "s"}`);
  }
  if (elsewhere && state !== "reviewing") {
    words.push(`${elsewhere} in other files`);
  }
  return words.join(", ");
}
