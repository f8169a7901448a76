// A revision as a diff with its checks, to accept or discard. The server makes the edit, not this.

import * as vscode from "vscode";
import type { Preview, RevisedFile } from "./protocol";

const SCHEME = "reflect-revision";

interface Offer {
  preview: Preview;
  files: RevisedFile[];
  answer: (accepted: boolean) => void;
}

export class Revisions implements vscode.Disposable {
  /** By a number that is never used twice, since VS Code caches a virtual document's text. */
  private readonly offers = new Map<string, Offer>();
  private count = 0;
  private readonly comments = vscode.comments.createCommentController("reflect-lsp", "Reflect");
  private readonly subscriptions = [
    this.comments,
    vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
      provideTextDocumentContent: ({ query, fragment }) => {
        const [side, index] = fragment.split("-");
        const file = this.offers.get(query)?.files[Number(index)];
        return file?.[side === "revised" ? "revised" : "original"] ?? "";
      },
    }),
    // Dragging a tab to another group closes it too, so what counts is that none is left.
    vscode.window.tabGroups.onDidChangeTabs(({ closed }) => {
      for (const id of closed.flatMap((tab) => idOf(tab) ?? [])) {
        if (tabsOf(id).length === 0) {
          this.offers.get(id)?.answer(false);
        }
      }
    }),
  ];

  async offer(preview: Preview): Promise<boolean> {
    const id = String(++this.count);
    const files = preview.files ?? [preview];
    const answered = new Promise<boolean>((answer) => this.offers.set(id, { preview, files, answer }));
    const threads: vscode.CommentThread[] = [];
    // The user may be typing, and keys that went to the diff would be lost.
    const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true, preview: false };
    try {
      await this.tellMenus();
      // Each file has a tab, and the first ends up in front.
      for (const [index, file] of [...files.entries()].reverse()) {
        const name = vscode.Uri.parse(file.uri).path.split("/").at(-1);
        // A notebook's revision is the code of its cells, which the notebook editor could not open.
        const address = { scheme: SCHEME, path: `/${name?.replace(/\.ipynb$/i, ".py")}`, query: id };
        const original = vscode.Uri.from({ ...address, fragment: `original-${index}` });
        const revised = vscode.Uri.from({ ...address, fragment: `revised-${index}` });
        const thread = this.comments.createCommentThread(revised, changedLines(file), [checks(preview, id)]);
        thread.label = "Nothing changes until you accept";
        thread.canReply = false;
        thread.collapsibleState = vscode.CommentThreadCollapsibleState.Expanded;
        threads.push(thread);
        await vscode.commands.executeCommand("vscode.diff", original, revised, `${name} (revision)`, beside);
      }
      return await answered;
    } finally {
      this.offers.delete(id);
      vscode.Disposable.from(...threads).dispose();
      await vscode.window.tabGroups.close(tabsOf(id));
      await this.tellMenus();
    }
  }

  /** A link names its offer, a tab's button gives its address, and the palette gives nothing. */
  decide(accepted: boolean, from?: string | vscode.Uri): void {
    const active = vscode.window.tabGroups.activeTabGroup.activeTab;
    const named = from instanceof vscode.Uri ? from.query : from;
    const id = named ?? (active && idOf(active)) ?? [...this.offers.keys()].at(-1);
    this.offers.get(id ?? "")?.answer(accepted);
  }

  /** Closes a document's offer, or all of them, once no server waits for the answer. */
  withdraw(uri?: string, reason?: string): void {
    if (reason && this.offers.size > 0) {
      void vscode.window.showWarningMessage(`${reason}, so the revision was not applied.`);
    }
    for (const { preview, answer } of this.offers.values()) {
      if (uri === undefined || preview.uri === uri) {
        answer(false);
      }
    }
  }

  dispose(): void {
    this.withdraw();
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private async tellMenus(): Promise<void> {
    await vscode.commands.executeCommand("setContext", "reflect-lsp.hasRevision", this.offers.size > 0);
  }
}

function idOf({ input }: vscode.Tab): string | undefined {
  const isOurs = input instanceof vscode.TabInputTextDiff && input.modified.scheme === SCHEME;
  return isOurs ? input.modified.query : undefined;
}

function tabsOf(id: string): vscode.Tab[] {
  return vscode.window.tabGroups.all.flatMap((group) => group.tabs).filter((tab) => idOf(tab) === id);
}

/** The first run of revised lines that the original lacks. The diff opens there, so the checks go under it. */
function changedLines(file: RevisedFile): vscode.Range {
  const before = file.original.split(/\r\n|\r|\n/);
  const after = file.revised.split(/\r\n|\r|\n/);
  const differing = after.findIndex((line, index) => line !== before[index]);
  const first = differing < 0 ? after.length - 1 : differing;
  const rest = new Set(before.slice(first));
  let last = first;
  while (last + 1 < after.length && !rest.has(after[last + 1] ?? "")) {
    last++;
  }
  return new vscode.Range(last, 0, last, 0);
}

function checks(preview: Preview, id: string): vscode.Comment {
  const body = new vscode.MarkdownString();
  body.isTrusted = { enabledCommands: ["reflect-lsp.accept", "reflect-lsp.discard"] };
  const argument = encodeURIComponent(JSON.stringify([id]));
  body.appendMarkdown(`**[Accept](command:reflect-lsp.accept?${argument} "Apply this revision")** or `);
  body.appendMarkdown(`**[Discard](command:reflect-lsp.discard?${argument} "Leave the file as it is")**\n`);
  for (const line of [preview.title, ...preview.details]) {
    body.appendMarkdown(line.startsWith(" ") ? `\n- ${literal(line)}` : `\n\n${literal(line)}`);
  }
  if (preview.files && preview.files.length > 1) {
    // Indented, since a fence could be closed by the code in it.
    const lines = preview.diff.split(/\r\n|\r|\n/).map((line) => `    ${line}`);
    body.appendMarkdown(`\n\nAccepting edits ${preview.files.length} files:\n\n${lines.join("\n")}`);
  }
  return { author: { name: "Reflect" }, body, mode: vscode.CommentMode.Preview };
}

/** Some of these words are a model's: they may hold code spans, but no link, image or HTML. */
function literal(text: string): string {
  const parts = text
    .trim()
    .replace(/\s+/g, " ")
    .split(/((?<!`)`[^`]+`(?!`))/);
  return parts.map((part, index) => (index % 2 ? part : part.replace(/[!-/:-@[-`{-~]/g, "\\$&"))).join("");
}
