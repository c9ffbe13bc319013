import pytest

from worker.errors import BadUsage
from worker.settings import load

CONFIG = """\
kafka:
  bootstrap-servers: a:9093, b:9093
redis:
  password: 0123  # not a number
  sentinel: {master: mymaster, nodes: "a:26379,b:26379"}
ceph:
  http_endpoint: http://ceph:80
  bucket: files
  access-key: key
  secret-key: secret
engine:
sweep:
  schedule: off
cleanup:
  delay: 30m15s
"""


@pytest.fixture
def read(tmp_path):
    def read(content, **environment):
        file = tmp_path / "config.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(file, {f"BPM_CLEANUP_{name}": value for name, value in environment.items()})

    return read


def test_values_are_read_as_written(read):
    settings = read(CONFIG)
    settings.require("kafka", "redis", "ceph")
    assert settings.kafka.bootstrap_servers == ("a:9093", "b:9093")
    assert (settings.redis.secret, settings.cleanup.delay, settings.sweep.schedule) == (
        "0123",
        1815,
        None,
    )
    assert "0123" not in repr(settings)


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("\n", "\r\n"),
        f"---\n{CONFIG}\n---\n",
    ],
)
def test_a_file_as_editors_save_it(read, saved):
    assert read(saved) == read(CONFIG)


def test_the_environment_beats_secret_files_which_beat_the_config(read, tmp_path):
    secrets = tmp_path / "secrets"
    (secrets / "..data").mkdir(parents=True)
    (secrets / "redis__password").write_bytes(b"from file\r\n")
    (secrets / "BPM_CLEANUP_CEPH__BUCKET").write_text("from-file")
    settings = read(
        CONFIG, SECRETS_DIR=str(secrets), CEPH__BUCKET="from-env", WORKER_PORT="tcp://service"
    )
    assert (settings.redis.secret, settings.ceph.bucket) == ("from file", "from-env")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ceph: {buckett: a}", "ceph.buckett is not a setting: did you mean ceph.bucket?"),
        ("ceph: {bucket: 'tenant:files'}", "ceph.bucket: a bucket name"),
        ("ceph: {http-endpoint: ceph}", "ceph.http-endpoint: write it as http://"),
        ("ceph: files", "ceph: this is a block"),
        ("redis: {url: 'redis://:hunter2/x@a'}", "redis.url: write it as redis://"),
        ("redis:\n  password: hunter2: x", "line 2: not valid YAML"),
        ("redis: {password: a}\nredis: {password: hunter2}", "redis is set twice, again on line 2"),
        ("engine: {dsn: ''}", "engine.dsn: write it as postgresql://"),
        (
            "engine: {dsn: 'jdbc:postgresql://u:hunter2@a/b'}",
            "engine.dsn: write it as postgresql://",
        ),
        ("kafka: {dead-letter-topic: bpm-history-process}", "must differ"),
        ("kafka: {tls: {enabled: false, ca-file: ca.crt}}", "kafka.tls: files are set"),
        ("kafka: {sasl: {password: hunter2}}", "kafka.sasl: set mechanism, username and password"),
        ("cleanup: {states: [ACTIVE]}", "cleanup.states: Input should be"),
        (
            "cleanup: {key-patterns: ['reports/*']}",
            "cleanup.key-patterns: 'reports/*' must hold {id}",
        ),
        ("sweep: {grace: 10}", "sweep.grace: write a duration with its unit"),
        ("sweep: {time-zone: Mars/Base}", "sweep.time-zone"),
        ("- a", "must hold blocks of settings"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(read, content, message):
    with pytest.raises(BadUsage) as error:
        read(content)
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)


def test_a_misspelt_variable_cannot_silently_turn_the_engine_off(read):
    with pytest.raises(BadUsage, match=r"did you mean engine\.dsn"):
        read(CONFIG, ENGINE__DNS="postgresql://a/b")


def test_blank_keys_never_fall_through_to_the_nodes_credentials(read):
    with pytest.raises(BadUsage, match="BPM_CLEANUP_CEPH__SECRET_KEY"):
        read(CONFIG, CEPH__SECRET_KEY=" ").require("ceph")


def test_a_command_needs_only_its_own_settings(read):
    settings = read(
        "kafka: {bootstrap-servers: 'a:1'}\nredis: {url: 'redis://a', tls: {ca-file: /missing}}"
    )
    settings.require("kafka")
    with pytest.raises(BadUsage, match=r"redis\.tls: cannot load"):
        settings.require("redis")


@pytest.mark.parametrize(
    "text",
    ["[{definition: 007, keep: 2h}]", '[{"definition": "007", "keep": "2h"}]'],
)
def test_retention_from_a_file_or_a_variable(read, text):
    engine = "engine: {dsn: 'postgresql://a/b'}\n"
    settings = read(f"{engine}cleanup: {{retention: {text}}}")
    assert settings == read(engine, CLEANUP__RETENTION=text)
    (rule,) = settings.cleanup.retention
    assert (rule.state, rule.definition, rule.keep) == (None, "007", 7200)


@pytest.mark.parametrize(
    "content",
    [
        "cleanup: {retention: [{state: COMPLETED, keep: 1d}]}",
        "cleanup: {delay: 61m}",
        "engine: {history-dsn: 'postgresql://a/b'}",
    ],
)
def test_what_needs_the_journal_is_refused_without_an_engine(read, content):
    with pytest.raises(BadUsage, match=r"set engine\.dsn"):
        read(content)
