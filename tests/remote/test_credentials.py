"""Where credentials come from, and that they are never shown. Each endpoint here is on 127.0.0.1."""

import base64
import json
import os
import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import servers

import tensorprep as tp
from tensorprep.cli.process import run_command
from tensorprep.io.storage import credentials, paths, urls

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def files(cli):
    np.savez("a.npz", x=np.arange(3))


@pytest.fixture
def stub(web, monkeypatch):
    """Stands in for each cloud and for its metadata service. No credentials are set."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "GOOGLE_SKIP_SIGNATURE"):
        monkeypatch.delenv(name)
    for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, web.endpoint)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.path.abspath("config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("keys"))
    web.put("box/a.npz", "a.npz")
    return web


def authorization(stub, url="s3://box/a.npz"):
    stub.reset()
    assert paths.read_stamp(url)
    return stub.requests[-1].headers.get("authorization", "")


@pytest.mark.parametrize("scheme", ["s3", "gs", "gcs", "az", "abfs"])
def test_without_credentials_nothing_is_signed_and_nobody_else_is_asked(cli, stub, scheme):
    assert tp.load(f"{scheme}://box/a.npz:x").tolist() == [0, 1, 2]
    assert {(each.path, each.headers.get("authorization")) for each in stub.requests} == {("/box/a.npz", None)}
    stub.inject(servers.status(403))
    assert "No credentials were sent" in cli.refuses(f"info {scheme}://box/a.npz")


def test_the_role_of_a_machine_is_used_on_request(stub, monkeypatch):
    role = {"AccessKeyId": "role", "SecretAccessKey": SECRET, "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    stub.inject(servers.status(200, b"name"), match="(token|credentials/)$")
    stub.inject(servers.status(200, json.dumps(role).encode()), match="/name$")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "false")
    assert paths.read_stamp("s3://box/a.npz") and "Credential=role/" in stub.requests[-1].headers["authorization"]


def test_profiles_and_variables(cli, stub, monkeypatch):
    Path("keys").write_text(
        "".join(f"[{name}]\naws_access_key_id = {name}\naws_secret_access_key = %\n" for name in ("default", "lab"))
    )
    Path("config").write_text("[profile lab]\nregion = eu-west-3\n")
    assert "=default/" in authorization(stub)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert "=lab/" in (header := authorization(stub)) and "/eu-west-3/" in header
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable")
    assert "incomplete" in cli.refuses("info s3://box/a.npz")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert "=variable/" in authorization(stub)
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert not authorization(stub)
    monkeypatch.setenv("AWS_PROFILE", "other")
    assert "no profile 'other'" in cli.refuses("info s3://box/a.npz")
    Path("keys").write_text(SECRET)
    assert "not a valid file" in (message := cli.refuses("info s3://box/a.npz")) and SECRET not in message


@pytest.mark.parametrize("text", ["endpoint_url = {}", "services = x\n[services x]\ns3 =\n  endpoint_url = {}"])
def test_the_endpoint_of_a_profile(stub, monkeypatch, text):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(credentials, "find_region", None)  # no client is made, and AWS is not asked
    Path("config").write_text(f"[default]\n{text.format(stub.endpoint)}")
    assert credentials.s3_options("box", 1)["endpoint"] == stub.endpoint


def test_a_profile_that_runs_a_program(cli, stub, monkeypatch):
    Path("out").write_text(json.dumps({"Version": 1, "AccessKeyId": "program", "SecretAccessKey": SECRET}))
    Path("config").write_text("[profile a]\ncredential_process = cat out\n[profile b]\ncredential_process = false")
    monkeypatch.setenv("AWS_PROFILE", "a")
    assert "=program/" in authorization(stub)
    monkeypatch.setenv("AWS_PROFILE", "b")
    assert "gave no credentials" in cli.refuses("info s3://box/a.npz")
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "Install boto3" in cli.refuses("info s3://box/a.npz")


@pytest.mark.parametrize("status", [200, 301, 403])
def test_the_region_is_in_any_answer(web, status):
    web.inject(servers.status(status, **{"x-amz-bucket-region": "sa-east-1"}))
    assert credentials.find_region(web.url("box"), 30) == "sa-east-1"


def test_google_and_azure(cli, stub, monkeypatch):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "token")
    assert authorization(stub, "gs://box/a.npz") == "Bearer token"
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME")
    assert "AZURE_STORAGE_ACCOUNT_NAME" in cli.refuses("info az://box/a.npz")
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", f"AccountName=me;AccountKey=YQ==;BlobEndpoint={stub.endpoint}"
    )
    assert authorization(stub, "az://box/a.npz").startswith("SharedKey me:")
    assert authorization(stub, "abfss://box@you.invalid/a.npz").startswith("SharedKey you:")


@pytest.mark.skipif("TENSORPREP_TEST_S3" not in os.environ, reason="moto checks no signatures")
def test_a_wrong_key_is_denied(cli, bucket, monkeypatch):
    url = bucket.put("a.npz", "a.npz")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    for command in (f"info {url}", f"convert a.npz -o {url}"):
        assert "SignatureDoesNotMatch" in (message := cli.refuses(command)) and SECRET not in message


def test_what_cannot_be_sent_is_refused(cli, stub, monkeypatch):
    assert "not the name of a bucket" in cli.refuses("info 's3://a b/a.npz'")
    monkeypatch.setenv("AWS_SESSION_TOKEN", f"{SECRET}\r")
    assert "AWS_SESSION_TOKEN holds" in (message := cli.refuses("info s3://box/a.npz")) and SECRET not in message


def test_a_presigned_url(bucket):
    bucket.put("a b.npz", "a.npz")
    url = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "a b.npz"})
    assert tp.load(f"{url}:x").tolist() == [0, 1, 2]


def test_the_server_gets_the_login_and_the_query(web):
    tp.load(web.put("a.npz", "a.npz").replace("//", "//me:p%40ss@") + "?sig=a%2Fb+c:x")
    sent = {(request.query, request.headers["authorization"]) for request in web.requests}
    assert sent == {("sig=a%2Fb+c", f"Basic {base64.b64encode(b'me:p@ss').decode()}")}


def test_files_that_differ_only_in_their_query(cli, web):
    def choose(request, answer):
        request.target = f"/{request.query[-1]}.npy"
        return answer(request)

    web.inject(choose)
    for number in (1, 2):
        np.save(web.folder / f"{number}.npy", [number])
    cli(f"concat {web.url('a.npy?id=1')} {web.url('a.npy?id=2')} -o o.npy")
    assert np.load("o.npy").tolist() == [1, 2]


@pytest.mark.parametrize("status", [None, 400, 403, 404])
@pytest.mark.parametrize("name", ["sig", "token"])
def test_secrets_are_never_shown(cli, web, capsys, status, name):
    url = web.put("a.npz", "a.npz").replace("//", f"//me:{SECRET}@") + f"?{name}={SECRET}"
    if status:
        web.inject(lambda request, answer: servers.Response(status, {}, request.target.encode()))
    for command in (
        *(
            "info {}",
            "info {} --json",
            "info {}:no",
            "show {}",
            "check {}",
            "diff {} a.npz",
            "plot {}",
            "info a.npz {}",
        ),
        *("convert {} -o o.npz -v", "convert a.npz -o {}", "take a.npz --index {}:x -o o.npz -v", "run {}"),
        *("concat {0} {0} -o o.h5 -v", "convert a.npz -o o.npz --threads {}"),
    ):
        assert run_command([*command.format(url).split(), "--debug"]) in (0, 1, 2)
        assert SECRET not in "".join(capsys.readouterr()), command
    assert not any(SECRET.encode() in path.read_bytes() for path in Path().glob("o.*"))
    for text in (f"{url}:no", Path(url)):
        with pytest.raises(tp.TensorprepError) as caught:
            tp.load(text)
        assert SECRET not in "".join([*traceback.format_exception(caught.value), repr(caught.value.__context__)])


@pytest.mark.parametrize("url", [f"s3://id:{SECRET}/x@box/a.npz", f"az://box/a.npz?sv=1&sig={SECRET}"])
def test_keys_in_the_url_of_a_bucket_are_refused(cli, url):
    assert "environment" in (message := cli.refuses(f"info '{url}'")) and SECRET not in message


def test_a_url_that_is_data_keeps_its_query(cli):
    Path("t.csv").write_text("n,link\n1,x\n2,\n")
    cli("impute t.csv constant --key link --value https://h.invalid/a?b=1 -o o.csv")
    assert "https://h.invalid/a?b=1" in Path("o.csv").read_text()


def test_secrets_travel_only_with_their_urls(web, monkeypatch):
    mine, _ = (urls.hide_secrets(web.url(f"{name}.npz?sig={name}")) for name in ("mine", "other"))
    pickled = pickle.dumps(secrets := urls.Secrets([mine, "a.npz"]))
    assert b"other" not in pickled and "sig" not in repr(secrets)
    monkeypatch.setattr(urls, "_queries", {})
    pickle.loads(pickled)
    assert urls.find_query(urls.Url.parse(mine)) == "sig=mine"
