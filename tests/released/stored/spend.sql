PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE spend (
    day TEXT PRIMARY KEY, requests INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, cost REAL
);
INSERT INTO "spend" VALUES('2026-12-25',9,7367,815,0.021254);
COMMIT;
