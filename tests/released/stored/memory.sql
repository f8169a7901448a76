PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE days (
    day TEXT PRIMARY KEY, tokens INTEGER, cost REAL, units_reviewed INTEGER, units_cached INTEGER
);
INSERT INTO "days" VALUES('2026-12-25',8182,2.12540000000000020574e-02,12,8);
CREATE TABLE lessons (
    role TEXT, rule TEXT, model TEXT, since INTEGER, text TEXT, baseline REAL, status TEXT, measured REAL,
    PRIMARY KEY (role, rule, model, since)
);
INSERT INTO "lessons" VALUES('critic','logic','scripted',6,'This team dismissed `logic` findings: Subtracting is meant; Close enough',0.4,'trial',NULL);
CREATE TABLE outcomes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, finding TEXT, rule TEXT, model TEXT, kind TEXT,
    detail TEXT, UNIQUE (finding, model, kind)
);
INSERT INTO "outcomes" VALUES(1,1.79821230256311726568e+09,'e797b9c605','mutable-default','','dismissed','Déjà vu: it is a "cache"');
INSERT INTO "outcomes" VALUES(2,1.79821230258097505567e+09,'79e9114152','logic','scripted','dismissed','Close enough');
INSERT INTO "outcomes" VALUES(3,1.79821230274848055841e+09,'79bd54b532','logic','scripted','verified','');
INSERT INTO "outcomes" VALUES(4,1.79821230277156734467e+09,'79bd54b532','logic','scripted','fixed','');
INSERT INTO "outcomes" VALUES(5,1.79821230292969822884e+09,'85d4fa6e8b','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(6,1.79821230293721508975e+09,'0d93aea006','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(7,1.79821230294510602952e+09,'7c487f1922','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(8,1.79821230295180869108e+09,'fe2de33f96','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(9,1.79821230295841217043e+09,'3dd305e0eb','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(10,1.79821230296535491946e+09,'dfd6a9010f','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(11,1.79821230297225522994e+09,'2087ab8853','logic','scripted','dismissed','Subtracting is meant');
INSERT INTO "outcomes" VALUES(12,1.79821230297986960414e+09,'e6facad2a6','logic','scripted','dismissed','Subtracting is meant');
CREATE TABLE refines (day TEXT, score REAL, rounds INTEGER, stop_reason TEXT);
INSERT INTO "refines" VALUES('2026-12-25',100.0,1,'approved');
CREATE INDEX outcomes_by_rule ON outcomes (rule, model);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('outcomes',12);
COMMIT;
