import re
import subprocess

from tests.support.daemon import ENGINE


def test_the_demo_tells_four_true_stories_and_leaves_nothing(tmp_path):
    done = subprocess.run([*ENGINE, "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    assert re.findall(r"=> (\w+) after \d attempts?, with (\d) product", done.stdout) == [
        ("completed", "1"),
        ("exhausted", "0"),
        ("unmatched", "0"),
        ("completed", "1"),
    ]
    assert "exhausted after 6 attempts" in done.stdout
    assert "retry-failed-server_error" in done.stdout
    assert re.search(r"1 +refused", done.stdout)
    assert list(tmp_path.iterdir()) == []
