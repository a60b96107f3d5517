"""What an administrator does with the package, in order. It runs as root in a disposable guest, and only there."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import model
from hub import CERTIFICATE, TOKEN, Hub

PACKAGE = sys.argv[1]
CONFIG = "/etc/paced/paced.toml"
FILES = model.files()
HUB = Hub(FILES)


def sh(command: str, *, succeeds: bool = True) -> str:
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert (done.returncode == 0) == succeeds, f"`{command}` exited with {done.returncode}:\n{done.stdout}"
    return done.stdout.strip()


def expect(part: str, text: str) -> None:
    lines = [line.strip() for line in text.splitlines() if part in line]
    assert lines, f"{part!r} is not in:\n{text}"
    print(f"    {lines[-1]}")


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.5)


def write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def configure(server: str = "", **sources: str) -> None:
    tables = "".join(f'[models.{name}]\nsource = "{source}"\n' for name, source in sources.items())
    write(CONFIG, f'[server]\ndrain_timeout = "5m"\n{server}\n{tables}')


def edit_unit(settings: str) -> None:
    write("/etc/systemd/system/paced.service.d/override.conf", f"[Service]\n{settings}\n")
    sh("systemctl daemon-reload")


def unit(name: str) -> str:
    return sh(f"systemctl show paced --value --property {name}")


def has_replaced(pid: str) -> bool:
    return unit("MainPID") != pid and unit("ActiveState") == "active"


def chat(name: str, key: str = "", **fields: object) -> HTTPResponse:
    request = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4} | fields
    headers = {"x-api-key": key, "connection": "close"}
    connection = HTTPConnection("127.0.0.1", 8080, timeout=120)
    connection.request("POST", "/v1/chat/completions", json.dumps(request), headers)
    return connection.getresponse()


def answers(name: str, key: str = "") -> bool:
    reply = chat(name, key)
    return reply.status == 200 and json.load(reply)["usage"]["completion_tokens"] == 4


def installing_starts_nothing() -> None:
    expect("not started yet", sh(f"dpkg --install {PACKAGE}"))
    assert (unit("ActiveState"), unit("UnitFileState")) == ("inactive", "disabled")
    expect(CONFIG, sh("dpkg-query --showformat '${Conffiles}' --show paced"))
    sh("cd /usr/share && ls man/man1/pacectl-status.1.gz bash-completion/completions/pacectl doc/paced/docs/api.md")
    expect("not running", sh("pacectl status", succeeds=False))


def the_sandbox_scores_well() -> None:
    expect("Overall exposure", sh("systemd-analyze security --threshold=25 paced.service"))


def a_bad_file_fails_the_start() -> None:
    write(CONFIG, "[modles.first]\n")
    sh("systemctl start paced", succeeds=False)
    expect("modles", sh("journalctl --unit paced --priority err --output cat"))


def mending_the_file_is_enough_to_start() -> None:
    Path("/models/tiny").mkdir(parents=True)
    for name, content in FILES.items():
        Path("/models/tiny", name).write_bytes(content)
    for copy in ["/srv/tiny", "/home/me/tiny"]:
        shutil.copytree("/models/tiny", copy)
    configure(first="/models/tiny")
    wait_for(lambda: unit("ActiveState") == "active")
    sh("systemctl stop paced")


def the_shipped_unit_starts_and_answers() -> None:
    sh("systemctl start paced")
    assert answers("first") and Path("/proc", unit("MainPID")).owner() == "paced"
    expect("ready: first", unit("StatusText"))
    expect("first", sh("pacectl status"))
    expect("no permission", sh("sudo -u nobody pacectl status", succeeds=False))


def an_edit_applies_by_itself() -> None:
    configure(first="/models/tiny", second="/srv/tiny")
    wait_for(lambda: answers("second"))


def a_reload_fails_on_a_bad_file_and_the_old_one_serves_on() -> None:
    pid = unit("MainPID")
    configure("lisen = 1", first="/models/tiny")
    sh("systemctl reload paced", succeeds=False)
    assert answers("second")
    expect(f"{CONFIG}:3", sh("journalctl --unit paced --priority err --output cat"))
    expect("the last reload failed", unit("StatusText"))

    configure(first="/models/tiny", third="/srv/tiny")
    sh("systemctl reload paced")
    assert answers("third") and chat("second").status == 404
    assert (unit("ActiveState"), unit("MainPID")) == ("active", pid)


def keys_are_read_through_the_group() -> None:
    sh("install -m 600 /dev/null /etc/paced/keys && echo secret > /etc/paced/keys")
    configure('api_keys_file = "keys"', first="/models/tiny")
    expect("the service is unprivileged", sh("pacectl reload", succeeds=False))
    sh("chgrp paced /etc/paced/keys && chmod 640 /etc/paced/keys && systemctl reload paced")
    assert answers("first", key="secret") and chat("first").status == 401


def a_hidden_path_says_so() -> None:
    configure(first="/models/tiny", private="/home/me/tiny")
    sh("systemctl reload paced", succeeds=False)
    expect("sandbox hides /home", json.load(chat("private"))["error"]["message"])


def a_killed_daemon_is_restarted() -> None:
    pid = unit("MainPID")
    sh("systemctl kill --signal KILL paced")
    wait_for(lambda: has_replaced(pid))
    assert answers("first")


def the_sandbox_allows_what_inference_needs_and_can_be_widened() -> None:
    sh("modprobe vgem && udevadm settle && install -d -m 777 /srv/open && chmod 700 /home/me")
    probe = Path(__file__).with_name("probe.pl")
    edit_unit(f"ExecStartPre=/usr/bin/perl {probe}\nBindReadOnlyPaths=/home/me/tiny\nWatchdogSec=8")
    sh("systemctl restart paced")
    assert answers("private")


def the_watchdog_spares_an_idle_daemon_and_replaces_a_frozen_one() -> None:
    pid = unit("MainPID")
    time.sleep(10)
    assert unit("MainPID") == pid
    sh(f"kill -STOP {pid}")
    wait_for(lambda: has_replaced(pid))
    expect("Watchdog timeout", sh("journalctl --unit paced --output cat"))
    assert answers("first")


def downloads_outlast_the_timeouts_of_start_and_reload() -> None:
    sh(f"cat {CERTIFICATE} >> /etc/ssl/certs/ca-certificates.crt")
    write("/etc/paced/environment", f"HF_ENDPOINT={HUB.endpoint}\nHF_TOKEN={TOKEN}\n")
    sh("chmod 600 /etc/paced/environment && systemctl stop paced")
    edit_unit("TimeoutStartSec=10\nTimeoutStopSec=1")
    configure(first="hf:guest/slow")
    HUB.download_seconds = 12
    sh("systemctl start paced")
    configure(first="hf:guest/slow", second="hf:guest/later")
    sh("systemctl reload paced")
    HUB.download_seconds = 0
    assert answers("first") and answers("second")


def pull_fills_the_cache_of_the_service() -> None:
    pulled = sh(f"sudo -u paced HF_ENDPOINT={HUB.endpoint} HF_TOKEN={TOKEN} pacectl pull hf:guest/pulled")
    expect("/var/lib/paced/", pulled)
    expect("the service cannot see", sh("HF_HUB_OFFLINE=1 pacectl pull hf:guest/pulled", succeeds=False))
    HUB.shutdown()
    HUB.server_close()
    configure(first="hf:guest/slow", pulled="hf:guest/pulled")
    sh("sudo -u paced pacectl check && systemctl reload paced")
    assert answers("pulled")


def a_stop_lets_a_stream_finish_past_the_stop_timeout() -> None:
    stream = chat("first", stream=True, max_tokens=1500)
    stream.readline()
    start = time.monotonic()
    with ThreadPoolExecutor() as threads:
        events = threads.submit(stream.read)
        sh("systemctl stop paced")
    seconds = time.monotonic() - start
    print(f"    the stop took {seconds:.1f} s")
    assert seconds > 1, "the stream was too short to outlast TimeoutStopSec"
    assert b'"finish_reason":"length"' in events.result() and events.result().endswith(b"data: [DONE]\n\n")
    assert (unit("ActiveState"), unit("Result")) == ("inactive", "success")


def the_socket_starts_the_service_and_holds_clients_through_a_restart() -> None:
    edit_unit("")
    sh("systemctl start paced.socket")
    assert unit("ActiveState") == "inactive" and answers("first")
    pid = unit("MainPID")
    stream = chat("first", stream=True, max_tokens=model.CONTEXT - 10)
    sh("systemctl restart --no-block paced")
    wait_for(lambda: unit("StatusText").startswith("Stopping"))
    with ThreadPoolExecutor() as threads:
        newcomer = threads.submit(answers, "first")
        time.sleep(1)
        stream.close()
        assert newcomer.result() and unit("MainPID") != pid


def an_upgrade_restarts_and_a_purge_cleans_up() -> None:
    pid = unit("MainPID")
    sh(f"dpkg --install {PACKAGE}")
    assert unit("MainPID") != pid and answers("pulled")
    sh("dpkg --purge paced")
    assert unit("ActiveState") == "inactive" and not Path(CONFIG).exists() and not Path("/var/lib/paced").exists()


CHECKS = [
    installing_starts_nothing,
    the_sandbox_scores_well,
    a_bad_file_fails_the_start,
    mending_the_file_is_enough_to_start,
    the_shipped_unit_starts_and_answers,
    an_edit_applies_by_itself,
    a_reload_fails_on_a_bad_file_and_the_old_one_serves_on,
    keys_are_read_through_the_group,
    a_hidden_path_says_so,
    a_killed_daemon_is_restarted,
    the_sandbox_allows_what_inference_needs_and_can_be_widened,
    the_watchdog_spares_an_idle_daemon_and_replaces_a_frozen_one,
    downloads_outlast_the_timeouts_of_start_and_reload,
    pull_fills_the_cache_of_the_service,
    a_stop_lets_a_stream_finish_past_the_stop_timeout,
    the_socket_starts_the_service_and_holds_clients_through_a_restart,
    an_upgrade_restarts_and_a_purge_cleans_up,
]


def main() -> None:
    print(sh("systemctl --version").splitlines()[0])
    try:
        for check in CHECKS:
            print(f"[{time.monotonic():3.0f} s] {check.__name__.replace('_', ' ')}")
            check()
    except Exception:
        print(sh("journalctl --unit paced --lines 60 --output short-monotonic"))
        raise
    print("all checks passed")


if __name__ == "__main__":
    main()
