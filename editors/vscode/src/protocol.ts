// The server's additions to LSP, which docs/protocol.md describes.

import { NotificationType, RequestType } from "vscode-languageclient/node";

export interface Status {
  uri: string;
  state: "reviewing" | "clean" | "findings" | "partial" | "failed" | "stale" | "skipped";
  findings: number;
  elsewhere?: number;
  detail: string;
  ran?: string;
  model?: string | null;
  run: boolean;
  today: { tokens: number; cost: number };
}

export interface RevisedFile {
  uri: string;
  original: string;
  revised: string;
}

export interface Preview extends RevisedFile {
  title: string;
  details: string[];
  diff: string;
  files?: RevisedFile[];
}

export interface Dismissal {
  id: string;
  path: string;
  symbol: string;
  rule: string;
  reason: string;
  message: string;
}

export interface Place {
  cell: number | null;
  position: { line: number; character: number };
}

export interface ListedFinding extends Place {
  id: string;
  rule: string;
  severity: "critical" | "major" | "minor";
  grounding: "reproduced" | "tool" | "unverified";
  message: string;
  hover: string;
  proof: { path: string; source: string } | { uri: string } | null;
  commands: string[];
}

export interface ListedFile {
  uri: string;
  path: string;
  state: "reviewed" | "waiting" | "skipped";
  detail: string;
  findings: ListedFinding[];
  untested: (Place & { symbol: string | null })[];
}

export interface Review {
  uri: string;
  name: string;
  base: string;
  state: "reviewing" | "done" | "ended";
  detail: string;
  summary: string | null;
  files: ListedFile[];
}

export interface Question {
  model: string | null;
  messages: { role: "user" | "assistant"; content: string }[];
}

export type Answer =
  { text: string } | { failure: "unavailable" | "too-long" | "refused" | "error"; message: string };

export const ASK = new RequestType<Question, Answer, void>("reflect/ask");
export const REVIEW = new NotificationType<Review>("reflect/review");
export const STATUS = new NotificationType<Status>("reflect/status");
export const PREVIEW = new RequestType<Preview, { accepted: boolean }, void>("reflect/preview");
export const WITHDRAW = new NotificationType<{ uri: string }>("reflect/withdraw");
