BEGIN TRANSACTION;
CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE attempts (
	run_id VARCHAR NOT NULL, 
	position INTEGER NOT NULL, 
	repeat INTEGER NOT NULL, 
	suite VARCHAR NOT NULL, 
	answered BOOLEAN NOT NULL, 
	body TEXT NOT NULL, 
	scores TEXT, 
	status VARCHAR, 
	PRIMARY KEY (run_id, position, repeat), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "attempts" VALUES('20270108-153137-b66b',0,0,'data',1,'{"id":"approved","turns":[{"prompt":"Write the steps.","media":[{"mime_type":"video/mp4","digest":"41398521fb3610861454cd5713a2b9251c74416ed16bf7982e9e82ebc8412e46","uri":"/data/clip.mp4"}],"response":"[{\"start\":0,\"end\":2,\"title\":\"Pick up the block\"},{\"start\":2,\"end\":4,\"title\":\"Turn the dial\"}]"}],"columns":{"steps":[{"start":0,"end":2,"title":"Pick up the block"},{"start":2,"end":4,"title":"Turn the dial"}],"reference_steps":[{"start":0,"end":2,"title":"Pick up the block"},{"start":2,"end":4,"title":"Turn the dial"}]}}','{"step_f1":{"value":1.0,"reason":"2 of 2 true steps are matched, by 2 given. F1 at IoU 0.1: 1.00, 0.25: 1.00, 0.5: 1.00.","status":"passed","details":{"f1@0.1":1.0,"f1@0.25":1.0,"f1@0.5":1.0,"precision":1.0,"recall":1.0,"matched":[[1,1],[2,2]],"mistimed":[]}}}','passed');
INSERT INTO "attempts" VALUES('20270108-153137-b66b',1,0,'data',1,'{"id":"edited","turns":[{"prompt":"Write the steps.","media":[{"mime_type":"video/mp4","digest":"41398521fb3610861454cd5713a2b9251c74416ed16bf7982e9e82ebc8412e46","uri":"/data/clip.mp4"}],"response":"[{\"start\":0,\"end\":2,\"title\":\"Pick up the block\"},{\"start\":2,\"end\":4,\"title\":\"Turn the dial\"}]"}],"columns":{"steps":[{"start":0,"end":2,"title":"Pick up the block"},{"start":2,"end":4,"title":"Turn the dial"}],"reference_steps":[{"start":0,"end":2,"title":"Pick up the block"},{"start":2,"end":4,"title":"Turn the dial"}]}}','{"step_f1":{"value":1.0,"reason":"2 of 2 true steps are matched, by 2 given. F1 at IoU 0.1: 1.00, 0.25: 1.00, 0.5: 1.00.","status":"passed","details":{"f1@0.1":1.0,"f1@0.25":1.0,"f1@0.5":1.0,"precision":1.0,"recall":1.0,"matched":[[1,1],[2,2]],"mistimed":[]}}}','passed');
CREATE TABLE batch_lines (
	run_id VARCHAR NOT NULL, 
	custom_id VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (run_id, custom_id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
CREATE TABLE deployments (
	id VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE documents (
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	run_id VARCHAR, 
	body TEXT NOT NULL, 
	content BLOB, 
	PRIMARY KEY (kind, name), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
CREATE TABLE drafts (
	"key" VARCHAR NOT NULL, 
	revision INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "drafts" VALUES('a8ff63a02ddb745645dc71f004c86431',1,'{"steps":[{"start":0.0,"end":2.0,"title":"Pick up the block","description":"","hand":"unknown","action":"","object":"","id":"given-0","origin":"03222358e70d4edb6743db2387b2e644","approved":true},{"start":2.0,"end":4.0,"title":"ダイヤルを回す ","description":"","hand":"left","action":"","object":"","id":"given-1","origin":"20ab06421c46b5bb7907b23fe059a435","approved":true}],"revision":1,"by":"Sato","saved":1799422299.9414525,"truth_revision":1}');
INSERT INTO "drafts" VALUES('747ef240ab047e25e444a3a3178bb714',2,'{"steps":[{"start":0.0,"end":1.0,"title":"Pick up the block","description":"Use gloves","hand":"unknown","action":"","object":"","id":"given-0","origin":"03222358e70d4edb6743db2387b2e644","approved":false},{"start":1.0,"end":2.0,"title":"Place it","description":"Use gloves","hand":"unknown","action":"","object":"","id":"k3x9","origin":"03222358e70d4edb6743db2387b2e644","approved":false},{"start":2.0,"end":4.0,"title":"ダイヤルを回す ","description":"","hand":"left","action":"","object":"","id":"given-1","origin":"20ab06421c46b5bb7907b23fe059a435","approved":true}],"revision":2,"by":"Sato","saved":1799422300.0922704,"truth_revision":2}');
CREATE TABLE draws (
	id VARCHAR NOT NULL, 
	population VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE jobs (
	run_id VARCHAR NOT NULL, 
	agent VARCHAR, 
	state VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (run_id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
CREATE TABLE labels (
	revision INTEGER NOT NULL, 
	subject VARCHAR NOT NULL, 
	previous INTEGER NOT NULL, 
	kind VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (revision), 
	UNIQUE (subject, previous)
);
INSERT INTO "labels" VALUES(1,'reference_steps a8ff63a02ddb745645dc71f004c86431 None None ',0,'reference_steps','{"kind":"reference_steps","key":"a8ff63a02ddb745645dc71f004c86431","case_id":"approved","run":"20270108-153137-b66b","expected":[{"start":0.0,"end":2.0,"title":"Pick up the block","description":"","hand":"unknown","action":"","object":""},{"start":2.0,"end":4.0,"title":"ダイヤルを回す","description":"","hand":"left","action":"","object":""}],"replaces":["0be4c05e2d41b491419e571259ceef0d"],"by":"Sato","created":1799422299.9257405}');
INSERT INTO "labels" VALUES(2,'reference_steps 747ef240ab047e25e444a3a3178bb714 None None ',0,'reference_steps','{"kind":"reference_steps","key":"747ef240ab047e25e444a3a3178bb714","case_id":"edited","run":"20270108-153137-b66b","expected":[{"start":0.0,"end":2.0,"title":"Pick up the block","description":"","hand":"unknown","action":"","object":""},{"start":2.0,"end":4.0,"title":"ダイヤルを回す","description":"","hand":"left","action":"","object":""}],"replaces":["0be4c05e2d41b491419e571259ceef0d"],"by":"Sato","created":1799422300.0291014}');
CREATE TABLE memories (
	id VARCHAR NOT NULL, 
	agent VARCHAR NOT NULL, 
	user_id VARCHAR NOT NULL, 
	fact TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	session_id VARCHAR, 
	PRIMARY KEY (id), 
	FOREIGN KEY(agent) REFERENCES deployments (id) ON DELETE CASCADE
);
CREATE TABLE requests (
	"key" VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE results (
	run_id VARCHAR NOT NULL, 
	position INTEGER NOT NULL, 
	status VARCHAR NOT NULL, 
	reason TEXT NOT NULL, 
	scores TEXT, 
	PRIMARY KEY (run_id, position), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "results" VALUES('20270108-153137-b66b',0,'passed','',NULL);
INSERT INTO "results" VALUES('20270108-153137-b66b',1,'passed','',NULL);
CREATE TABLE rubric_sets (
	id INTEGER NOT NULL, 
	"key" VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE runs (
	id VARCHAR NOT NULL, 
	name VARCHAR, 
	created DOUBLE NOT NULL, 
	state VARCHAR NOT NULL, 
	stop_reason TEXT, 
	seconds DOUBLE NOT NULL, 
	cached_votes INTEGER NOT NULL, 
	"plan" TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('20270108-153137-b66b','videos',1799422297.8734884,'finished',NULL,0.1040609140000015,0,'{"suites":[{"id":"data","config":{"criteria":[{"name":"step_f1","options":{"threshold":0.8}}],"repeats":{}},"metrics":[{"name":"step_f1","description":"F1 of the steps that match a true step, one to one, in words and in time.","threshold":0.8,"low":0.0,"high":1.0,"version":"1-7a389052"}]}],"directory":"/data","version":"0.1.0"}');
CREATE TABLE session_events (
	id INTEGER NOT NULL, 
	session INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(session) REFERENCES sessions (number) ON DELETE CASCADE
);
CREATE TABLE sessions (
	number INTEGER NOT NULL, 
	agent VARCHAR NOT NULL, 
	user_id VARCHAR NOT NULL, 
	id VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	updated DOUBLE NOT NULL, 
	isolated BOOLEAN NOT NULL, 
	first_state TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (number), 
	FOREIGN KEY(agent) REFERENCES deployments (id) ON DELETE CASCADE
);
CREATE TABLE shared_state (
	agent VARCHAR NOT NULL, 
	user_id VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (agent, user_id, "key"), 
	FOREIGN KEY(agent) REFERENCES deployments (id) ON DELETE CASCADE
);
CREATE TABLE spend (
	id INTEGER NOT NULL, 
	run_id VARCHAR NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
CREATE TABLE traces (
	id VARCHAR NOT NULL, 
	agent VARCHAR NOT NULL, 
	method VARCHAR NOT NULL, 
	revision INTEGER NOT NULL, 
	started DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	status VARCHAR NOT NULL, 
	error TEXT, 
	user_id VARCHAR, 
	session_id VARCHAR, 
	input_tokens INTEGER NOT NULL, 
	output_tokens INTEGER NOT NULL, 
	spans TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(agent) REFERENCES deployments (id) ON DELETE CASCADE
);
CREATE TABLE votes (
	request VARCHAR NOT NULL, 
	number INTEGER NOT NULL, 
	reply TEXT NOT NULL, 
	PRIMARY KEY (request, number), 
	FOREIGN KEY(request) REFERENCES requests ("key")
);
CREATE INDEX ix_rubric_sets_key ON rubric_sets ("key");
CREATE INDEX ix_labels_kind ON labels (kind);
CREATE INDEX ix_draws_population ON draws (population);
CREATE INDEX ix_spend_run_id ON spend (run_id);
CREATE UNIQUE INDEX ix_sessions_key ON sessions (agent, user_id, id);
CREATE INDEX ix_sessions_updated ON sessions (agent, updated);
CREATE INDEX ix_memories_user ON memories (agent, user_id);
CREATE INDEX ix_traces_started ON traces (agent, started);
CREATE INDEX ix_jobs_agent ON jobs (agent);
CREATE INDEX ix_documents_run_id ON documents (run_id);
CREATE INDEX ix_session_events_session ON session_events (session);
COMMIT;
