BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE alerts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	node TEXT NOT NULL,
	arrival DOUBLE NOT NULL,
	time DOUBLE,
	kind TEXT NOT NULL,
	state TEXT NOT NULL,
	handle TEXT NOT NULL,
	device TEXT,
	building TEXT,
	floor TEXT,
	room TEXT,
	zone TEXT,
	attribute TEXT,
	channel TEXT,
	reason TEXT, closed_by_cloud BOOLEAN DEFAULT 0 NOT NULL, silenced BOOLEAN DEFAULT 0 NOT NULL, rule TEXT, acknowledged DOUBLE, acknowledged_by TEXT, time_end DOUBLE,
	FOREIGN KEY(node) REFERENCES nodes (name)
);
INSERT INTO "alerts" VALUES(1,'hall',1767258000.0,1767258000.0,'silent','raised','h1',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL);
CREATE TABLE audit (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	caller TEXT NOT NULL,
	peer TEXT NOT NULL,
	action TEXT NOT NULL,
	request TEXT NOT NULL,
	outcome TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1767258000.0,'operator:local','','CreateToken','','done');
CREATE TABLE deletions (
	id INTEGER NOT NULL,
	node TEXT NOT NULL,
	filters JSON NOT NULL,
	first BIGINT NOT NULL,
	last BIGINT NOT NULL,
	created DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE marks (
	name TEXT NOT NULL,
	position BIGINT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "marks" VALUES('revision',0);
CREATE TABLE models (
	task TEXT NOT NULL,
	version INTEGER NOT NULL,
	run BIGINT NOT NULL,
	model BLOB NOT NULL,
	result BLOB NOT NULL,
	PRIMARY KEY (task, version),
	UNIQUE (run),
	FOREIGN KEY(run) REFERENCES runs (id)
);
CREATE TABLE nodes (
	name TEXT NOT NULL,
	fingerprint TEXT NOT NULL,
	enrolled DOUBLE NOT NULL,
	revoked DOUBLE,
	last_seen DOUBLE,
	version TEXT,
	machine TEXT,
	policy TEXT,
	own_policy TEXT,
	labels JSON NOT NULL,
	retired DOUBLE,
	offline BOOLEAN NOT NULL,
	problem TEXT,
	tasks JSON,
	readings_stored BIGINT NOT NULL, held_policy TEXT, held_after BIGINT, last_heard DOUBLE, training JSON, instances JSON, key_shared DOUBLE,
	PRIMARY KEY (name)
);
INSERT INTO "nodes" VALUES('hall','bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb',1767258000.0,NULL,1767258000.0,NULL,NULL,NULL,NULL,'{}',NULL,0,NULL,NULL,3,NULL,NULL,1767258000.0,NULL,NULL,NULL);
CREATE TABLE operators (
	name TEXT NOT NULL,
	fingerprint TEXT NOT NULL,
	role TEXT NOT NULL,
	expires DOUBLE NOT NULL,
	revoked DOUBLE,
	PRIMARY KEY (name)
);
INSERT INTO "operators" VALUES('viewer','cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc','read-only',1767261600.0,NULL);
CREATE TABLE outcomes (
	node TEXT NOT NULL,
	subject TEXT NOT NULL,
	digest TEXT NOT NULL,
	problem TEXT NOT NULL,
	PRIMARY KEY (node, subject),
	FOREIGN KEY(node) REFERENCES nodes (name)
);
CREATE TABLE readings (
	id INTEGER NOT NULL,
	series_id BIGINT NOT NULL,
	arrival BIGINT NOT NULL,
	time BIGINT,
	time_replaced BOOLEAN NOT NULL,
	number DOUBLE,
	literal TEXT,
	trust DOUBLE,
	verdict TEXT,
	reason TEXT, time_unknown BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(series_id) REFERENCES series (id)
);
INSERT INTO "readings" VALUES(1,1,1767258000,1767258000000,0,412.5,NULL,0.98,'trusted',NULL,0);
INSERT INTO "readings" VALUES(2,1,1767258000,1767258000000,0,7.0,'7',0.98,'trusted',NULL,0);
INSERT INTO "readings" VALUES(3,1,1767258000,1767258000000,0,NULL,'"off"',0.98,'trusted',NULL,0);
CREATE TABLE revisions (
	id INTEGER NOT NULL,
	token TEXT NOT NULL,
	PRIMARY KEY (id),
	UNIQUE (token)
);
INSERT INTO "revisions" VALUES(1,'be887315d87ad1a5');
CREATE TABLE rollouts (
	id INTEGER NOT NULL,
	subject TEXT NOT NULL,
	value TEXT NOT NULL,
	state TEXT NOT NULL,
	names JSON NOT NULL,
	selector TEXT NOT NULL,
	first JSON NOT NULL,
	created DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE rounds (
	run BIGINT NOT NULL,
	number INTEGER NOT NULL,
	result BLOB NOT NULL,
	PRIMARY KEY (run, number),
	FOREIGN KEY(run) REFERENCES runs (id)
);
CREATE TABLE runs (
	id INTEGER NOT NULL,
	task TEXT NOT NULL,
	rounds INTEGER NOT NULL,
	per_round INTEGER NOT NULL,
	selector TEXT NOT NULL,
	seed BIGINT NOT NULL,
	state TEXT NOT NULL,
	error TEXT,
	started DOUBLE NOT NULL,
	audience BLOB NOT NULL,
	notes TEXT NOT NULL,
	checkpoint BLOB,
	PRIMARY KEY (id)
);
CREATE TABLE series (
	id INTEGER NOT NULL,
	digest BLOB NOT NULL,
	node TEXT NOT NULL,
	device TEXT,
	building TEXT,
	floor TEXT,
	room TEXT,
	zone TEXT,
	attribute TEXT NOT NULL,
	channel TEXT,
	unit TEXT,
	path TEXT,
	unit_guessed BOOLEAN NOT NULL, unit_doubtful BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (id),
	UNIQUE (digest),
	FOREIGN KEY(node) REFERENCES nodes (name)
);
INSERT INTO "series" VALUES(1,X'79D38335E0714DE41C39B9A1F57C501C','hall','lab-7','Annex','4','413',NULL,'co2',NULL,'ppm','/co2',0,0);
CREATE TABLE silences (
	node TEXT NOT NULL,
	subject TEXT NOT NULL,
	until DOUBLE NOT NULL,
	PRIMARY KEY (node, subject)
);
CREATE TABLE streams (
	node TEXT NOT NULL,
	stream TEXT NOT NULL,
	last_used DOUBLE NOT NULL,
	next_number BIGINT NOT NULL, gaps JSON,
	PRIMARY KEY (node, stream),
	FOREIGN KEY(node) REFERENCES nodes (name)
);
INSERT INTO "streams" VALUES('hall','alerts',1767258000.0,2,'[[0, 1]]');
INSERT INTO "streams" VALUES('hall','s',1767258000.0,4,'[[0, 1]]');
CREATE TABLE tokens (
	fingerprint TEXT NOT NULL,
	name TEXT,
	created DOUBLE NOT NULL,
	expires DOUBLE NOT NULL,
	used_by TEXT,
	revoked DOUBLE,
	labels JSON NOT NULL,
	PRIMARY KEY (fingerprint)
);
INSERT INTO "tokens" VALUES('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa','hall',1767258000.0,1767261600.0,'hall',NULL,'{}');
CREATE INDEX readings_by_series ON readings (series_id, id, time);
CREATE INDEX readings_by_time ON readings (time);
CREATE INDEX readings_by_arrival ON readings (arrival);
CREATE INDEX streams_by_name ON streams (stream);
CREATE INDEX readings_by_series_time ON readings (series_id, time);
CREATE INDEX alerts_by_handle ON alerts (node, handle, id);
CREATE INDEX deletions_by_node ON deletions (node);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('alerts',1);
COMMIT;
