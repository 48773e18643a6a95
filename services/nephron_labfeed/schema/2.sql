-- Format 2: the store's own clock, keyed hashes, and messages that are kept to be scored again.
BEGIN IMMEDIATE;

-- Every `time` and `due` is in seconds of this clock, which runs only while a listener does.
-- When `retries` rises, the listener reads its site maps again.
CREATE TABLE store (clock REAL NOT NULL, key_check TEXT NOT NULL, retries INTEGER NOT NULL);
INSERT INTO store VALUES (0, keyed(''), 0);

ALTER TABLE messages ADD received REAL;  -- by the wall clock, and only shown
ALTER TABLE messages ADD kept TEXT NOT NULL DEFAULT '';  -- why it needs an operator
ALTER TABLE messages ADD unmapped TEXT NOT NULL DEFAULT '[]';  -- codes that nothing knew
ALTER TABLE messages ADD gave TEXT NOT NULL DEFAULT '';  -- 'state:reason' of its results so far
UPDATE messages SET received = time, time = 0, fingerprint = keyed(fingerprint);
UPDATE messages SET kept = 'failed' WHERE state = 'failed';
-- Format 1 erased these unused, so a resend must be taken.
UPDATE messages SET fingerprint = NULL
WHERE reason IN ('unmapped_code', 'no_test', 'unknown_unit', 'unknown_specimen');
DROP INDEX messages_waiting;
CREATE INDEX messages_waiting ON messages (sender, id, reason, time) WHERE state = 'waiting';
CREATE INDEX messages_kept ON messages (kept) WHERE kept != '';

-- Of messages that have been forgotten.
CREATE TABLE fingerprints (fingerprint TEXT PRIMARY KEY) WITHOUT ROWID;

ALTER TABLE specimens ADD erased INTEGER NOT NULL DEFAULT 0;
UPDATE specimens SET time = 0, key = keyed(key), patient = keyed(patient),
    body = json_set(body, '$.key', keyed(key), '$.patient_key', keyed(patient));
UPDATE links SET specimen = keyed(specimen), link = keyed(link);
DROP INDEX specimens_aged;
CREATE INDEX specimens_aged ON specimens (time) WHERE NOT erased;

ALTER TABLE results ADD deferrals INTEGER NOT NULL DEFAULT 0;
UPDATE results SET time = 0, due = 0, specimen = keyed(specimen);

CREATE TABLE sex_codes (sender TEXT, code TEXT, PRIMARY KEY (sender, code)) WITHOUT ROWID;

CREATE TABLE unusable_models (
    sender TEXT, model TEXT, reason TEXT NOT NULL, problem TEXT NOT NULL, PRIMARY KEY (sender, model)
);

PRAGMA user_version = 2;
COMMIT;
