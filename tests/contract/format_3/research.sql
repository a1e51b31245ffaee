-- The research.sqlite of a three-row offline job, whose output a person has corrected and added a column to.
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE corpora (version TEXT PRIMARY KEY, digests);
INSERT INTO "corpora" VALUES('f999c11178670f121201','{"leave.md": "df7315c3789eae5a23e3110a"}');
CREATE TABLE items (
    job TEXT, item INTEGER, sheet INTEGER, position INTEGER, key TEXT, fields TEXT, done,
    PRIMARY KEY (job, item), UNIQUE (job, key, fields));
INSERT INTO "items" VALUES('a07910cb2c84497b',0,1,0,'98fab23f689c512f97d5f49fd1cc5519','[0]',1);
INSERT INTO "items" VALUES('a07910cb2c84497b',1,1,1,'2e348d3fbbff793bae7733513dd39302','[0]',1);
CREATE TABLE jobs (id TEXT PRIMARY KEY, sheet INTEGER, escalation, open);
INSERT INTO "jobs" VALUES('a07910cb2c84497b',1,NULL,0);
CREATE TABLE notes (output TEXT, key TEXT, row TEXT, texts, PRIMARY KEY (output, key, row));
INSERT INTO "notes" VALUES('''a.csv''','98fab23f689c512f97d5f49fd1cc5519','106cf9ffa948253bf45b.1','{"checked": "ops"}');
CREATE TABLE outcomes (id INTEGER PRIMARY KEY, key TEXT, identity TEXT, fields, corpus, data);
INSERT INTO "outcomes" VALUES(1,'98fab23f689c512f97d5f49fd1cc5519','530ea454bc0b77864d85','["4399d702c077"]','f999c11178670f121201','{"status":"answered","values":[{"name":"answer","status":"answered","value":"Staff get 25 days of paid leave each year.","reason":"Its words match best.","citations":[{"source":"leave.md","quote":"Staff get 25 days of paid leave each year.","place":"line 3","before":"Leave\n\n","after":"\n","columns":"","problem":""}],"problem":""}],"reason":"","cost":0.0,"run_id":"a07910cb2c84497b.0","trace_id":"55e320a2d2290d7aa230a93a9c3d50a4","began":1799068079.693469,"runs":[{"agent":"lead","depth":0,"task":"","model":"offline","status":"done","start":0.0,"end":0.165696,"calls":2,"input_tokens":0,"cached_tokens":0,"output_tokens":0,"searches":0,"cost":0.0}],"queries":["How many days of paid leave do staff get? "],"seen":["leave.md"],"model":"offline","unchecked":false,"semantic":false}');
INSERT INTO "outcomes" VALUES(2,'2e348d3fbbff793bae7733513dd39302','530ea454bc0b77864d85','["4399d702c077"]','f999c11178670f121201','{"status":"not found","values":[{"name":"answer","status":"not found","value":null,"reason":"","citations":[],"problem":""}],"reason":"","cost":0.0,"run_id":"a07910cb2c84497b.1","trace_id":"4b01ac733902fc10be762947bff4e513","began":1799068079.721455,"runs":[{"agent":"lead","depth":0,"task":"","model":"offline","status":"done","start":0.0,"end":0.112364,"calls":2,"input_tokens":0,"cached_tokens":0,"output_tokens":0,"searches":0,"cost":0.0}],"queries":["Who maintains the zeppelin? "],"seen":[],"model":"offline","unchecked":false,"semantic":false}');
CREATE TABLE outputs (path TEXT PRIMARY KEY, digest, layout);
INSERT INTO "outputs" VALUES('''a.csv''','7d3b31d71e7950f027324e3cbba3f44fb0e649d18f3f43ca84cc111034a3b1e6','{"heading": {"spec": {"input": "q.csv", "sheet": null, "encoding": null, "ask": null, "fields": [{"name": "answer", "type": "text", "description": "The direct answer first, in three plain sentences at most", "choices": []}], "instructions": "", "document": null, "fill": false, "corpus": "handbook", "exclude": [], "semantic": false, "web": false, "agent": null, "model": "offline", "escalate": null, "verify": true, "budget": null, "economy": false, "out": "a.csv", "report": null}, "identity": "530ea454bc0b77864d85", "scope": "ca830a07c3d30073f743", "cluster": "46609151254681f1b09f", "columns": ["id", "question"], "from_spreadsheet": false, "corpus": "f999c11178670f121201", "unread": {}, "sample": null}, "form": "", "added": ["checked"]}');
CREATE TABLE reviews (id INTEGER PRIMARY KEY, key TEXT, row, scope, output, corpus, outcome, data);
INSERT INTO "reviews" VALUES(1,'2e348d3fbbff793bae7733513dd39302','ef3688cb35ca89605fb8.1','ca830a07c3d30073f743','''a.csv''','f999c11178670f121201',2,'{"name":"answer","status":"answered","value":"Nobody","date":"2027-01-04","review":"corrected"}');
CREATE TABLE rows (
    sheet INTEGER, position INTEGER, name TEXT, key TEXT, question, documents, fields, cells, skip, outcomes, statuses, cost, seconds,
    PRIMARY KEY (sheet, position));
INSERT INTO "rows" VALUES(1,0,'106cf9ffa948253bf45b.1','98fab23f689c512f97d5f49fd1cc5519','How many days of paid leave do staff get?',NULL,NULL,'[2, ["007", "How many days of paid leave do staff get?"], []]',NULL,'[1]','answered',0.0,1.65695905685424804687e-01);
INSERT INTO "rows" VALUES(1,1,'ef3688cb35ca89605fb8.1','2e348d3fbbff793bae7733513dd39302','Who maintains the zeppelin?',NULL,NULL,'[3, ["008", "Who maintains the zeppelin?"], []]',NULL,'[2]','not found',0.0,1.12364053726196289062e-01);
INSERT INTO "rows" VALUES(1,2,'628ec8e1a93a2dee07f7.1',NULL,'',NULL,NULL,'[4, ["009", ""], []]','its ''question'' cell is empty',NULL,NULL,NULL,NULL);
INSERT INTO "rows" VALUES(2,0,'106cf9ffa948253bf45b.1','98fab23f689c512f97d5f49fd1cc5519','How many days of paid leave do staff get?',NULL,NULL,'[2, ["007", "How many days of paid leave do staff get?"], []]',NULL,'[1]','answered',0.0,1.65695905685424804687e-01);
INSERT INTO "rows" VALUES(2,1,'ef3688cb35ca89605fb8.1','2e348d3fbbff793bae7733513dd39302','Who maintains the zeppelin?',NULL,NULL,'[3, ["008", "Who maintains the zeppelin?"], []]',NULL,'[2]','not found',0.0,1.12364053726196289062e-01);
INSERT INTO "rows" VALUES(2,2,'628ec8e1a93a2dee07f7.1',NULL,'',NULL,NULL,'[4, ["009", ""], []]','its ''question'' cell is empty',NULL,NULL,NULL,NULL);
CREATE TABLE sheets (id INTEGER PRIMARY KEY AUTOINCREMENT, input, identity, heading, reused_up_to DEFAULT 0);
INSERT INTO "sheets" VALUES(1,'''q.csv''','530ea454bc0b77864d85','{"spec": {"input": "q.csv", "sheet": null, "encoding": null, "ask": null, "fields": [{"name": "answer", "type": "text", "description": "The direct answer first, in three plain sentences at most", "choices": []}], "instructions": "", "document": null, "fill": false, "corpus": "handbook", "exclude": [], "semantic": false, "web": false, "agent": null, "model": "offline", "escalate": null, "verify": true, "budget": null, "economy": false, "out": "a.csv", "report": null}, "identity": "530ea454bc0b77864d85", "scope": "ca830a07c3d30073f743", "cluster": "46609151254681f1b09f", "columns": ["id", "question"], "from_spreadsheet": false, "corpus": "f999c11178670f121201", "unread": {}, "sample": null}',0);
INSERT INTO "sheets" VALUES(2,'''q.csv''','530ea454bc0b77864d85','{"spec": {"input": "q.csv", "sheet": null, "encoding": null, "ask": null, "fields": [{"name": "answer", "type": "text", "description": "The direct answer first, in three plain sentences at most", "choices": []}], "instructions": "", "document": null, "fill": false, "corpus": "handbook", "exclude": [], "semantic": false, "web": false, "agent": null, "model": "offline", "escalate": null, "verify": true, "budget": null, "economy": false, "out": "a.csv", "report": null}, "identity": "530ea454bc0b77864d85", "scope": "ca830a07c3d30073f743", "cluster": "46609151254681f1b09f", "columns": ["id", "question"], "from_spreadsheet": false, "corpus": "f999c11178670f121201", "unread": {}, "sample": null}',2);
CREATE TABLE written (output TEXT, row TEXT, run_id TEXT, key, corpus, outcomes, texts, UNIQUE (output, row, run_id));
INSERT INTO "written" VALUES('''a.csv''','106cf9ffa948253bf45b.1','a07910cb2c84497b.0','98fab23f689c512f97d5f49fd1cc5519','f999c11178670f121201','{"answer": 1}','{"id": "007", "question": "How many days of paid leave do staff get?", "checked": "ops", "answer": "Staff get 25 days of paid leave each year."}');
INSERT INTO "written" VALUES('''a.csv''','ef3688cb35ca89605fb8.1','a07910cb2c84497b.1','2e348d3fbbff793bae7733513dd39302','f999c11178670f121201','{"answer": 2}','{"id": "008", "question": "Who maintains the zeppelin?", "checked": "", "answer": "Nobody"}');
INSERT INTO "written" VALUES('''a.csv''','628ec8e1a93a2dee07f7.1','','628ec8e1a93a2dee07f7.1','f999c11178670f121201','{"answer": null}','{"id": "009", "question": "", "checked": "", "answer": ""}');
CREATE INDEX rows_of_key ON rows (sheet, key);
CREATE INDEX rows_of_name ON rows (sheet, name);
CREATE INDEX items_waiting ON items (job, item) WHERE done IS NULL;
CREATE INDEX outcomes_of_key ON outcomes (identity, key);
CREATE INDEX reviews_of_key ON reviews (key);
CREATE INDEX written_of_run ON written (output, run_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sheets',2);
COMMIT;
