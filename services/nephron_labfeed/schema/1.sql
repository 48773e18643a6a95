-- A body is a patient's data. It is erased as soon as its row waits for nothing more.
BEGIN;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sender TEXT NOT NULL,
    control_id TEXT NOT NULL,
    fingerprint BLOB UNIQUE,
    time REAL NOT NULL,
    body BLOB,
    state TEXT NOT NULL DEFAULT 'waiting',
    reason TEXT NOT NULL DEFAULT ''
);
CREATE INDEX messages_named ON messages (control_id);
CREATE INDEX messages_aged ON messages (time);
CREATE INDEX messages_waiting ON messages (sender, id) WHERE state = 'waiting';

CREATE TABLE specimens (
    key TEXT PRIMARY KEY, patient TEXT NOT NULL, time REAL NOT NULL, body TEXT NOT NULL
);
CREATE INDEX specimens_of_patient ON specimens (patient);
CREATE INDEX specimens_aged ON specimens (time);

CREATE TABLE links (specimen TEXT, link TEXT, PRIMARY KEY (specimen, link)) WITHOUT ROWID;
CREATE INDEX links_shared ON links (link);
CREATE TRIGGER specimen_forgotten AFTER DELETE ON specimens BEGIN
    DELETE FROM links WHERE specimen = old.key;
END;

CREATE TABLE results (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    control_id TEXT NOT NULL,
    message INTEGER NOT NULL,
    lane TEXT NOT NULL,
    specimen TEXT NOT NULL,
    model TEXT NOT NULL,
    time REAL NOT NULL,
    body BLOB,
    state TEXT NOT NULL DEFAULT 'waiting',
    reason TEXT NOT NULL DEFAULT '',
    attempts INTEGER NOT NULL DEFAULT 0,
    rejections INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0
);
CREATE INDEX results_of_message ON results (message);
CREATE INDEX results_of_specimen ON results (specimen, id);
CREATE INDEX results_in_lane ON results (lane, id) WHERE state = 'waiting';
CREATE INDEX results_aged ON results (time);
CREATE INDEX results_waiting ON results (due, id) WHERE state = 'waiting';

-- Counts outlive the rows that they count.
CREATE TABLE counts (
    kind TEXT, state TEXT, reason TEXT, count INTEGER NOT NULL, PRIMARY KEY (kind, state, reason)
) WITHOUT ROWID;
CREATE VIEW changes AS SELECT * FROM counts;
CREATE TRIGGER changed INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO counts VALUES (new.kind, new.state, new.reason, new.count)
    ON CONFLICT DO UPDATE SET count = count + excluded.count;
END;
CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
    INSERT INTO changes VALUES ('messages', new.state, new.reason, 1);
END;
CREATE TRIGGER message_moved AFTER UPDATE OF state ON messages BEGIN
    INSERT INTO changes
    VALUES ('messages', old.state, old.reason, -1), ('messages', new.state, new.reason, 1);
END;
CREATE TRIGGER result_added AFTER INSERT ON results BEGIN
    INSERT INTO changes VALUES ('results', new.state, new.reason, 1);
END;
CREATE TRIGGER result_moved AFTER UPDATE OF state ON results BEGIN
    INSERT INTO changes
    VALUES ('results', old.state, old.reason, -1), ('results', new.state, new.reason, 1);
END;

PRAGMA user_version = 1;
COMMIT;
