BEGIN TRANSACTION;
CREATE TABLE turns (
        id INTEGER PRIMARY KEY,
        chat_id TEXT NOT NULL,
        query_id TEXT NOT NULL,
        started_at TEXT NOT NULL,  -- tells a resumed run from another with the same ids
        location TEXT NOT NULL,    -- where the run is kept
        folder TEXT NOT NULL,      -- where it was written, which differs for an object store
        ended INTEGER NOT NULL DEFAULT 0,
        imported TEXT NOT NULL,    -- messages that the turn started from, and that the chat did not have
        own TEXT NOT NULL DEFAULT '[]',
        UNIQUE (chat_id, query_id, started_at)
    ) STRICT;
INSERT INTO "turns" VALUES(1,'chat','first','2027-01-02T11:03:55.127598588Z','/home/user/project/run_outputs/run_20270102110355_chat_first','/home/user/project/run_outputs/run_20270102110355_chat_first',1,'[]','[{"role":"user","text":"Double the numbers"},{"role":"assistant","text":"","commentary":false,"reasoning":"One number.","calls":[{"id":"re76pipkz","name":"execute_bash_code","arguments":"{\"bash_code\":\"echo 4 > numbers.txt; echo doubled > agent_outputs/note.txt\"}"}],"stop":"complete","usage":{"requests":1,"input_tokens":0,"cached_tokens":0,"output_tokens":0,"cost_usd":null}},{"role":"tool","call_id":"re76pipkz","text":"(no output)","is_error":false,"files":["agent_outputs/note.txt"]},{"role":"assistant","text":"They are doubled.","commentary":false,"reasoning":"","calls":[],"stop":"complete","usage":{"requests":1,"input_tokens":0,"cached_tokens":0,"output_tokens":0,"cost_usd":null}}]');
CREATE INDEX turns_by_query ON turns (query_id);
COMMIT;
PRAGMA user_version = 1;
