// The server's additions to LSP, which docs/protocol.md describes.

import { NotificationType, RequestType } from "vscode-languageclient/node";

export interface Status {
  uri: string;
  state: "reviewing" | "clean" | "findings" | "partial" | "failed" | "stale" | "skipped";
  findings: number;
  detail: string;
  model?: string | null;
  run: boolean;
  today: { tokens: number; cost: number };
}

export interface Preview {
  uri: string;
  title: string;
  original: string;
  revised: string;
  details: string[];
}

export const STATUS = new NotificationType<Status>("reflect/status");
export const PREVIEW = new RequestType<Preview, { accepted: boolean }, void>("reflect/preview");
export const WITHDRAW = new NotificationType<{ uri: string }>("reflect/withdraw");
