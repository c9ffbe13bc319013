import re

from scripts.reference import pages
from testbed import camunda
from testbed.servers import redis
from tests.helpers import ROOT
from worker.settings import load

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_reference_pages_match_the_code():
    assert [page.name for page, text in pages().items() if page.read_text() != text] == [], (
        "run `make docs`"
    )


def test_links_and_named_tests_exist():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/*/test_*.py"))
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or f"-{anchor}\n" in target.read_text().lower().replace(" ", "-")
        for name in re.findall(r"`(test_\w+)`", page.read_text()):
            assert f"def {name}(" in tests


def test_the_documented_accounts_are_the_tested_ones():
    page = (ROOT / "docs/deployment.md").read_text()
    for text in (f"{redis.LEAST_ACL}\n", redis.SENTINEL_ACL, *camunda.GRANT.split("\n")):
        assert text.strip() in page


def test_the_example_settings_are_complete(tmp_path):
    for page in ("README.md", "docs/settings.md"):
        (file := tmp_path / "config.yaml").write_text(
            re.search("```yaml(.*?)```", (ROOT / page).read_text(), re.S)[1]
        )
        settings = load(file, {})
        settings.require("kafka", "redis", "ceph", "engine")
        assert settings.kafka.topic == "bpm-history-process"
