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

export interface Question {
  model: string | null;
  messages: { role: "user" | "assistant"; content: string }[];
}

export type Answer =
  { text: string } | { failure: "unavailable" | "too-long" | "refused" | "error"; message: string };

export const ASK = new RequestType<Question, Answer, void>("reflect/ask");
export const STATUS = new NotificationType<Status>("reflect/status");
export const PREVIEW = new RequestType<Preview, { accepted: boolean }, void>("reflect/preview");
export const WITHDRAW = new NotificationType<{ uri: string }>("reflect/withdraw");
