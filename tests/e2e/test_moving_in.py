"""The commands for someone who arrives with a folder of templates: validate, catalog suggest and --allow-urls."""

import datetime
import functools
import http.server
import ipaddress
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.files import write_all
from tests.support.networks import attribute
from tests.support.templates import hot, resource, value


def self_signed(path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.datetime.now(datetime.UTC),
    )
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return path


@pytest.fixture
def site(tmp_path, runtime):
    """An https server on loopback for the folder tmp_path/site."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *words):
            server.asked.append(self.path)

    context, certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self_signed(tmp_path / "certificate.pem")
    context.load_cert_chain(certificate)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")) as server:
        server.socket, server.asked = context.wrap_socket(server.socket, server_side=True), []
        server.url, server.trusting = (
            f"https://127.0.0.1:{server.server_port}",
            runtime.environment | {"SSL_CERT_FILE": str(certificate)},
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_urls_are_fetched_by_the_cli_and_only_when_allowed(runtime, name, site, tmp_path):
    write_all(
        tmp_path,
        site__lib__inner=hot(outputs={"text": {"get_file": "../texts/hello.yaml"}}),
        site__texts__hello="hello",
    )
    environment = write_all(
        tmp_path, environment={"resource_registry": {"base_url": f"{site.url}/lib", "My::Inner": "inner.yaml"}}
    )
    resources = {"direct": resource(f"{site.url}/lib/inner.yaml"), "mapped": resource("My::Inner")}
    outputs = {key: attribute(key, "text") for key in resources} | {
        "file": {"get_file": f"{site.url}/texts/hello.yaml"}
    }
    words = (write_all(tmp_path, stack=hot(resources, outputs)), "-e", environment, "-s", name)
    assert "add --allow-urls" in runtime.cli("up", *words, expect=2, env=site.trusting).stderr
    assert "CERTIFICATE_VERIFY_FAILED" in runtime.cli("up", *words, "--allow-urls", expect=2).stderr
    assert site.asked == []
    runtime.cli("up", *words, "--allow-urls", env=site.trusting)
    assert runtime.outputs(name) == dict.fromkeys(outputs, "hello")
    assert runtime.json("plan", *words, "--existing") == []
    assert sorted(site.asked) == ["/lib/inner.yaml", "/texts/hello.yaml"]


@pytest.mark.parametrize(
    ("named", "cause"),
    [("file://SECRET", "cannot read 'file:"), ("SECRET", "404"), ("http://example.invalid/a", "only https URLs")],
)
def test_a_fetched_template_reads_no_file_of_the_users_and_nothing_in_the_clear(runtime, site, tmp_path, named, cause):
    secret = write_all(tmp_path, secret="hunter2")
    write_all(tmp_path, site__inner=hot({"copy": value({"get_file": named.replace("SECRET", str(secret))})}))
    stack = write_all(tmp_path, stack=hot({"inner": resource(f"{site.url}/inner.yaml")}))
    assert cause in runtime.cli("validate", stack, "--allow-urls", expect=2, env=site.trusting).stderr
