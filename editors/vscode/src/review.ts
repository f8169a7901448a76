// The Review view: each folder's branch, its files, and their findings to work through.

import { isDeepStrictEqual } from "node:util";
import * as vscode from "vscode";
import type { ListedFile, ListedFinding, Place, Review } from "./protocol";

export const VIEW = "reflect-lsp.review";

/** What a row stands for. The commands of its menu are given this. */
export interface Row {
  item: vscode.TreeItem;
  children?: Row[];
  uri: string;
  finding?: ListedFinding;
}

const FILE_ICONS = { reviewed: "pass", waiting: "circle-large-outline", skipped: "circle-slash" };
const SEVERITY_ICONS = { critical: "error", major: "warning", minor: "info" };
const SEVERITY_COLOURS = { critical: "Error", major: "Warning", minor: "Info" };
const SUMMARY_WIDTH = 48;

export class ReviewView implements vscode.TreeDataProvider<Row>, vscode.Disposable {
  private readonly reviews = new Map<string, Review>();
  private readonly standingRows = new Map<string, Row>();
  private readonly changed = new vscode.EventEmitter<Row | undefined>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView(VIEW, { treeDataProvider: this });
  private endProgress?: () => void;

  update(review: Review): void {
    const [last, row] = [this.reviews.get(review.uri), this.standingRows.get(review.uri)];
    // VS Code drops a click on a row that is being redrawn, so a new step redraws only its own.
    if (
      row &&
      review.state === "reviewing" &&
      isDeepStrictEqual({ ...last, detail: review.detail }, review)
    ) {
      this.reviews.set(review.uri, review);
      row.item.label = standing(review);
      this.changed.fire(row);
      return;
    }
    if (review.state === "ended") {
      this.reviews.delete(review.uri);
    } else {
      this.reviews.set(review.uri, review);
    }
    this.render();
  }

  clear(): void {
    this.reviews.clear();
    this.render();
  }

  getTreeItem(row: Row): vscode.TreeItem {
    return row.item;
  }

  getChildren(row?: Row): Row[] {
    const rows = (review: Review) => {
      const first = standingRow(review);
      this.standingRows.set(review.uri, first);
      return isMultiRoot() ? folderRow(review, first) : [first, ...fileRows(review)];
    };
    return row ? (row.children ?? []) : [...this.reviews.values()].flatMap(rows);
  }

  dispose(): void {
    this.endProgress?.();
    vscode.Disposable.from(this.view, this.changed).dispose();
  }

  private render(): void {
    const reviews = [...this.reviews.values()];
    const only = isMultiRoot() ? undefined : reviews[0];
    const count = reviews.reduce((sum, review) => sum + findingsIn(review), 0);
    this.view.message = only?.summary ?? undefined;
    this.view.badge = { value: count, tooltip: counted(count, "finding") };
    void vscode.commands.executeCommand("setContext", "reflect-lsp.hasReview", reviews.length > 0);
    if (!reviews.some((review) => review.state === "reviewing")) {
      this.endProgress?.();
      this.endProgress = undefined;
    } else if (!this.endProgress) {
      const ended = new Promise<void>((end) => {
        this.endProgress = end;
      });
      void vscode.window.withProgress({ location: { viewId: VIEW } }, () => ended);
    }
    this.changed.fire(undefined);
  }
}

function isMultiRoot(): boolean {
  return (vscode.workspace.workspaceFolders?.length ?? 0) > 1;
}

function findingsIn(review: Review): number {
  return review.files.reduce((sum, file) => sum + file.findings.length, 0);
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Never "no findings" alone while something has yet to be reviewed. */
function standing(review: Review): string {
  if (review.state === "reviewing") {
    return `Reviewing: ${review.detail}…`;
  }
  const found = findingsIn(review);
  const parts = [found ? counted(found, "finding") : "No findings"];
  for (const state of ["waiting", "skipped"]) {
    const files = review.files.filter((file) => file.state === state).length;
    parts.push(files ? `${counted(files, "file")} ${state}` : "");
  }
  parts.push(review.detail && `incomplete: ${review.detail}`);
  return `${parts.filter(Boolean).join(", ")}.`;
}

/** A row, since a message that wraps anew at each step would move the list under the pointer. */
function standingRow(review: Review): Row {
  const item = new vscode.TreeItem(standing(review));
  item.description = `since ${review.base}`;
  item.iconPath = new vscode.ThemeIcon("git-branch");
  return { item, uri: review.uri };
}

function folderRow(review: Review, first: Row): Row {
  const name = vscode.workspace.getWorkspaceFolder(vscode.Uri.parse(review.uri))?.name ?? review.name;
  const item = new vscode.TreeItem(name, vscode.TreeItemCollapsibleState.Expanded);
  item.id = review.uri;
  item.iconPath = new vscode.ThemeIcon("root-folder");
  // A row does not wrap.
  const lines = review.summary?.match(new RegExp(`\\S.{0,${SUMMARY_WIDTH}}(?=\\s|$)|\\S+`, "g")) ?? [];
  const summary = lines.map((line) => ({ item: { label: "", description: line }, uri: review.uri }));
  return { item, uri: review.uri, children: [...summary, first, ...fileRows(review)] };
}

function fileRows(review: Review): Row[] {
  return review.files.map((file) => {
    const children = [
      ...file.findings.map((finding) => findingRow(file, finding)),
      ...file.untested.map((unit) => untestedRow(file, unit)),
    ];
    const { Expanded, None } = vscode.TreeItemCollapsibleState;
    const item = new vscode.TreeItem(file.path, children.length > 0 ? Expanded : None);
    // VS Code remembers by the id whether a row is open.
    item.id = `${file.uri} ${children.length > 0}`;
    item.description = [file.state, file.detail].filter(Boolean).join(file.state === "reviewed" ? " " : ": ");
    item.tooltip = `${file.path}\n${item.description}`;
    item.iconPath = new vscode.ThemeIcon(file.findings.length > 0 ? "file" : FILE_ICONS[file.state]);
    item.command = children.length > 0 ? undefined : opening(file.uri);
    return { item, children, uri: file.uri };
  });
}

function findingRow(file: ListedFile, finding: ListedFinding): Row {
  const item = new vscode.TreeItem(finding.message.replace(/\s+/g, " "));
  const isProved = finding.grounding === "reproduced";
  const colour = new vscode.ThemeColor(`problems${SEVERITY_COLOURS[finding.severity]}Icon.foreground`);
  item.id = `${file.uri} ${finding.id}`;
  item.iconPath = new vscode.ThemeIcon(isProved ? "beaker" : SEVERITY_ICONS[finding.severity], colour);
  item.description = `${finding.grounding === "tool" ? finding.rule : finding.grounding} · ${where(finding)}`;
  item.tooltip = new vscode.MarkdownString(finding.hover);
  item.contextValue = [...finding.commands, finding.proof && "proof", isProved && "proved"]
    .filter(Boolean)
    .join(" ");
  item.command = opening(file.uri, finding);
  return { item, finding, uri: file.uri };
}

function untestedRow(file: ListedFile, unit: ListedFile["untested"][number]): Row {
  const item = new vscode.TreeItem(`No test reaches ${unit.symbol ?? "this file"}`);
  item.iconPath = new vscode.ThemeIcon("testing-unset-icon");
  item.description = where(unit);
  item.command = opening(file.uri, unit);
  return { item, uri: file.uri };
}

function where({ cell, position }: Place): string {
  return `${cell ? `cell ${cell}, ` : ""}line ${position.line + 1}`;
}

function opening(uri: string, place?: Place): vscode.Command {
  return { command: "reflect-lsp.reveal", title: "Open", arguments: [uri, place] };
}

/** A closed notebook's cells have no addresses yet, so it is opened first. */
export async function reveal(address: string, place?: Place): Promise<void> {
  const uri = vscode.Uri.parse(address);
  const at = place && new vscode.Position(place.position.line, place.position.character);
  const selection = at && new vscode.Range(at, at);
  if (place?.cell) {
    const notebook = await vscode.workspace.openNotebookDocument(uri);
    const cells = new vscode.NotebookRange(place.cell - 1, place.cell);
    (await vscode.window.showNotebookDocument(notebook, { selections: [cells] })).revealRange(cells);
    await vscode.window.showTextDocument(notebook.cellAt(place.cell - 1).document, { selection });
  } else {
    await vscode.commands.executeCommand("vscode.open", uri, { selection });
  }
}
