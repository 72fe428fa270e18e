import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsup.store.redact import Redactor, excerpt

BODY = "a1B2c3D4" * 5
# A template, and the secret that stands in it.
SECRETS = [
    ("DB_PASS=% make", "hunter2"),
    ("export SECRET_KEY_BASE=%", "0f" * 30),
    ("PGPASSWORD=% psql", "12345678"),
    ("MYSQL_PWD=% mysql", "abc"),
    ("STRIPE_KEY=%", "plainwords"),
    ("GITHUB_TOKEN_CI=%", "abcdef123"),
    ('PASSWORD="%" run', "two words, and; more"),
    ("db_password='%'", "p@ss w0rd"),
    ("password: %\nuser: me", "1234"),
    ("spring.datasource.password = %", "s3cr&t)x"),
    ("Server=db;Pwd=%;Database=app", "s3cret"),
    ('{"clientSecret": "%", "id": 3}', "abc"),
    ('see {"apiKey": "%"} above', "abcdef"),
    ("env['API_TOKEN'] = '%'", "abcdefg"),
    ("//registry.example/:_authToken=%", "abc-123-def"),
    ("tool --api-key % --fast", "abcdef"),
    ("tool --password=% x", "123456"),
    ("Incorrect API key provided: %", "abc123def"),
    ("https://host/?access_token=%&page=2", "abc123def"),
    ("https://host/?key=%&page=2", BODY),
    ("redis://:%@cache:6379/0", "pw"),
    ("postgres://me:%@db/app", "p@ss:word"),
    ("https://%@example.com/a.git", BODY),
    ("curl -H 'Authorization: token %' host", "abc"),
    ("Authorization: Basic %", "bWU6cHc="),
    ("Authorization: %", "abc123def"),
    ('curl -H "X-Api-Key: %" host', "abc123"),
    ("Cookie: %", "a=1; session=abc"),
    ("sent Bearer % to it", "abc123def"),
    ("curl -s https://host \\\n  -u me:% -o out", "pw"),
    ("curl --user 'me:%' host", "123456"),
    ("mysql -u root -p% app", "123456"),
    ("mysqldump -p'%' app", "two words"),
    ("docker login -u me -p % host", "pw"),
    ("sshpass -p % ssh -p 22 host", "pw"),
    ("redis-cli -h cache -a % ping", "pw"),
    ("machine host login me password %", "pw"),
    ("post https://hooks.slack.com/services/%", "T01/B02/abcDEF"),
    ("post https://discord.com/api/webhooks/%", "123/abc-DEF"),
    ("post https://a.webhook.office.com/webhookb2/%", "1-2@3-4/IncomingWebhook/5/6"),
    ("post https://api.telegram.org/bot%/send", f"123456789:AA{BODY}"),
    *[("use % now", prefix + BODY) for prefix in ("sk-ant-", "ghp_", "AIza", "xoxb-", "hf_", "sk_live_", "eyJ")],
    ("id % now", "AKIA" + "A1" * 8),
    ("key\n%\nafter", f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n{BODY}==\n-----END RSA PRIVATE KEY-----"),
    ("%", f"-----BEGIN OPENSSH PRIVATE KEY-----\r\n{BODY}"),
]
ORDINARY = [
    '{"key": "PROJ-1234"}',
    '{"input_tokens": 1200345, "apiKeySource": "ANTHROPIC_API_KEY", "token_count": 1234567, "secret": false}',
    '{"command": "export PASSWORD=", "id": "x"}',
    "input_tokens: 1200",
    "mkdir -p x; ssh -p 22 host; docker run -u 1000:1000 -p 80:80 app; mysql -p app; git push -u origin a:b",
    "PWD=/a OLDPWD=/b ISSUE_KEY=PROJ-1234 GIT_AUTHOR_NAME=somebody SSH_AUTH_SOCK=/tmp/agent.1",
    "commit 2dc7a6e1f01ba3a9c6d68e2dc154c67a359bb012, session_id: 70aa91a0-04f9-6631-a12f-c8ba272de093",
    "--- PASS: TestParser (0.01s)",
    "Unexpected token: identifier. Bearer tokens expire.",
    "def login(password: str, token=None): secret = load_secret()",
    'API_KEY=$API_KEY TOKEN="${TOKEN}" curl -u me:$PW host',
    "docker login --password-stdin host --password-file /run/pw",
    "npm_config_cache key_error_handler_name task-management-system sorted(key=len)",
    "ssh://git@example.com:22/a http://localhost:8080/a@b",
]


def nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"output": text})
    return text


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_each_kind_of_secret_goes_and_the_rest_stays(depth):
    redact = Redactor().secrets
    expected = [nested(template.replace("%", "[redacted]"), depth) for template, _ in SECRETS]
    assert [redact(nested(template.replace("%", secret), depth)) for template, secret in SECRETS] == expected
    assert [redact(text) for text in expected] == expected


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert Redactor().secrets(text) == text
    assert Redactor().secrets(nested(text, 1)) == nested(text, 1)


@pytest.mark.parametrize("frame", ["%", "```json\n%\n```"])
def test_a_number_that_is_a_password_becomes_a_string(frame):
    before = json.dumps({"password": 123456, "port": 5432}, indent=2)
    after = json.dumps({"password": "[redacted]", "port": 5432}, indent=2)
    assert Redactor()(frame.replace("%", before)) == frame.replace("%", after)


@pytest.mark.parametrize("argv", [["x", "--token", "%"], ["curl", "-s", "-u", "me:%"], ["mysql", "app", "-p%"]])
def test_a_command_line_as_an_array_is_redacted(argv):
    text = json.dumps({"argv": argv})
    assert Redactor()(text.replace("%", "abc123")) == text.replace("%", "[redacted]")


def test_a_line_of_json_that_was_cut_off_is_redacted():
    assert "hunter2" not in Redactor()(nested('ls\nDB_PASS=hunter2 {"password": "hunter2"}', 1)[:-2])


def test_the_environments_secrets_and_the_home_go(monkeypatch):
    monkeypatch.setenv("MY_KEY", 'quoted"value')
    monkeypatch.setenv("GIT_AUTHOR_NAME", "some body")
    monkeypatch.setenv("HOME", "/srv/me")
    assert Redactor()(json.dumps(['quoted"value', "some body", "/srv/me/a"])) == (
        '["[redacted]", "some body", "/home/user/a"]'
    )
    assert excerpt(f"bad\n{BODY} in /srv/me/a {'x ' * 9}", 25) == "bad [redacted] in ~/a x …"


PIECES = ["password", "token", "--secret ", "=", ":", " ", '"', "'", "\\", "\n", ",", "{", "}", "abc123", "1", "é"]
TEXTS = st.lists(st.sampled_from([*PIECES, "mysql -p", "://", "@", "curl -u ", "sk-"]), max_size=14).map("".join)


@given(st.recursive(TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6))
def test_json_stays_json_and_a_second_pass_changes_nothing(value):
    redact = Redactor()
    once = redact(json.dumps([value]))
    assert len(json.loads(once)) == 1
    assert redact(once) == once


COLOURED = [
    (f"\x1b[01;31m\x1b[Kghp_{BODY}\x1b[m\x1b[K", "[redacted]"),
    ("\x1b[01;31m\x1b[KDB_PASS\x1b[m\x1b[K=hunter2xyz", "DB_PASS=[redacted]"),
    (f"ghp_{BODY}\x1b[1m{BODY}\x1b[0m end", "[redacted] end"),
    ("\x1b[1mDB_PASS\x1b(B\x1b[m=hunter2xyz", "DB_PASS=[redacted]"),
    ('\x1b[34;1m"password"\x1b[0m: \x1b[32m"hunter2xyz"\x1b[0m', '"password": "[redacted]"'),
    ("\x1b]8;;https://me:pw@host\x1b\\link", "\x1b]8;;https://me:[redacted]@host\x1b\\link"),
]


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize(("text", "expected"), COLOURED)
def test_colour_hides_no_secret(text, expected, depth):
    assert Redactor()(nested(text, depth)) == nested(expected, depth)


@pytest.mark.parametrize("write", [json.dumps, repr, lambda text: nested(text, 2)[:-2]])
@pytest.mark.parametrize(("text", "expected"), COLOURED[:4])
def test_colour_that_is_written_out_hides_no_secret(text, expected, write):
    assert Redactor()(f"got {write(text)}") == f"got {write(expected)}"


@pytest.mark.parametrize("depth", [0, 1])
def test_colour_stays_where_it_hides_nothing(depth):
    text = nested("\x1b[31mbwrap: this is not how a failed sandbox begins\x1b[0m", depth)
    assert Redactor()(text) == text
