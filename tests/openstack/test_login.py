"""A login that is faulty, or whose server is, ends soon with its cause and no secret."""

import socket
import threading
import time

import pytest

from neutron_ovn_migration.core.errors import (
    ConfigError,
    LoginRefusedError,
    MigrationError,
    UnreachableError,
)
from neutron_ovn_migration.openstack.clients import with_login
from tests.support.http import SERVER

SECRET = "not-a-real-secret"


@pytest.fixture
def log_in(recorder, monkeypatch, tmp_path):
    """Ask Nova for a server, with an openrc in which these variables are changed."""
    urls = {"compute": f"{recorder.url}/v2.1", "network": recorder.url}
    catalog = [
        {"type": kind, "endpoints": [{"interface": "public", "url": url}]}
        for kind, url in urls.items()
    ]
    token = {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}
    recorder.answer = lambda request: (201, {"token": token})
    recorder.show_server(SERVER, "src")
    monkeypatch.chdir(tmp_path)

    def clients(**changes):
        usual = {"AUTH_URL": f"{recorder.url}/v3", "USER_ID": "u", "PROJECT_ID": "p"}
        for name, value in (usual | {"PASSWORD": SECRET} | changes).items():
            if value is not None:
                monkeypatch.setenv(f"OS_{name}", str(value))
        return with_login((None, None), None)

    return clients


def failure(log_in, **changes):
    with pytest.raises(MigrationError) as caught:
        log_in(**changes)[1].servers_on("src")
    assert SECRET not in str(caught.value)
    assert "a-secret-token" not in str(caught.value)
    return caught.value


def test_a_sound_one_works_and_renews_a_token_that_is_revoked(log_in, recorder):
    once = [(401, {})]
    recorder.meddle = lambda _, path: "servers" in path and once and once.pop()
    assert log_in()[1].server(SERVER).host == "src"
    assert len(recorder.requests) == 2


def test_a_url_that_answers_401_to_everything(log_in, recorder):
    recorder.meddle = lambda *_: (401, {})
    assert "401" in str(failure(log_in, API_TIMEOUT=20))


def test_a_server_that_never_finishes_its_answer(log_in):
    def drip(listener):
        with listener.accept()[0] as link:
            link.sendall(b"HTTP/1.1 200 OK\r\n")
            for _ in range(30):
                link.sendall(b"x")
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=drip, args=[listener])).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v3"
        assert "no token in 1.5 s" in str(
            failure(log_in, AUTH_URL=url, API_TIMEOUT=0.5)
        )
        thread.join()


@pytest.mark.parametrize(("status", "sent"), [(401, 1), (403, 1), (503, 3)])
def test_only_a_refused_password_is_not_sent_again(log_in, recorder, status, sent):
    recorder.answer = lambda request: (status, {"error": {"message": SECRET}})
    neutron, nova = log_in()
    for ask in (nova.server, neutron.port, nova.server):
        with pytest.raises(LoginRefusedError if status < 500 else UnreachableError):
            ask(SERVER)
    assert len(recorder.requests) == sent


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"CACERT": "gone.pem"}, "cacert: cannot read 'gone.pem'"),
        ({"CERT": "gone.pem"}, "cert: cannot read 'gone.pem'"),
        ({"AUTH_URL": "https://[::1/v3"}, "auth_url must be"),
        ({"AUTH_URL": "http://host:99999/v3"}, "auth_url must be"),
        ({"API_TIMEOUT": -1}, "timeout"),
        ({"PASSWORD": f"{SECRET}\r"}, "OS_PASSWORD ends in a carriage return"),
        (
            {"PASSWORD": None, "APPLICATION_CREDENTIAL_ID": "a"},
            "v3applicationcredential",
        ),
    ],
)
def test_a_faulty_openrc(log_in, changes, cause):
    error = failure(log_in, **changes)
    assert (type(error), cause in str(error)) == (ConfigError, True), error


@pytest.mark.parametrize("token", [f"{SECRET}\n", f"{SECRET}\N{SNOWMAN}"])
def test_a_token_that_no_header_can_have(log_in, recorder, token):
    gone = dict.fromkeys(("AUTH_URL", "USER_ID", "PROJECT_ID", "PASSWORD"))
    own = {"AUTH_TYPE": "admin_token", "TOKEN": token, "ENDPOINT": recorder.url}
    assert "no header may have" in str(failure(log_in, **gone, **own))


@pytest.mark.parametrize(
    ("password", "cause"),
    [("2024-01-01", "put it in quotes"), ("x" * (5 << 20), "4 MiB")],
    ids=["a date", "too long"],
)
def test_a_faulty_clouds_yaml(log_in, recorder, tmp_path, password, cause):
    auth = f"{{auth_url: '{recorder.url}/v3', user_id: u, password: {password}}}"
    (file := tmp_path / "clouds.yaml").write_text(f"clouds: {{mine: {{auth: {auth}}}}}")
    gone = dict.fromkeys(("AUTH_URL", "USER_ID", "PROJECT_ID", "PASSWORD"))
    assert cause in str(failure(log_in, **gone, CLOUD="mine", CLIENT_CONFIG_FILE=file))


@pytest.mark.parametrize(
    "answer",
    [
        {"token": {}},
        {"token": None},
        {"token": {"expires_at": 5}},
        b"[" * 10**5,
        b" " * (9 << 20),
    ],
    ids=range(5),
)
def test_a_token_that_is_malformed(log_in, recorder, answer):
    recorder.answer = lambda request: (201, answer)
    assert "cannot log in" in str(failure(log_in))


@pytest.mark.parametrize(
    "answer",
    [
        {"servers": None},
        {"servers": [{"status": "ACTIVE", "OS-EXT-STS:task_state": None}]},
        {"servers": [], "servers_links": 5},
        b"[" * 10**5,
        (500, {"computeFault": {"message": "a-secret-token is bad"}}),
    ],
    ids=range(5),
)
def test_a_list_of_servers_that_is_malformed(log_in, recorder, answer):
    recorder.pages["/v2.1/servers/detail"] = answer
    assert isinstance(failure(log_in), UnreachableError)


@pytest.mark.parametrize("refused", [0, 1, 3, 12])
def test_a_404_in_the_midst_of_a_list_loses_no_server(log_in, recorder, refused):
    usual = {
        "status": "ACTIVE",
        "OS-EXT-STS:task_state": None,
        "OS-EXT-SRV-ATTR:host": "a",
    }
    names, answers = [f"s{n}" for n in range(30)], [(404, {})] * refused

    def page():
        marker = recorder.query.get("marker")
        if answers and (marker == "s19" or len(answers) < refused):
            return answers.pop()
        first = names.index(marker) + 1 if marker else 0
        servers = [usual | {"id": name} for name in names[first : first + 2]]
        return {"servers": servers, "servers_links": [{"rel": "next"}]}

    recorder.pages["/v2.1/servers/detail"] = page
    _, nova = log_in()
    nova.patience = 10
    assert [server.id for server in nova.servers_on("a")] == names
