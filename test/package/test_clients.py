"""Libraries that call ONNX Runtime, unchanged, give its results on octet."""

import pytest

from bench.clients import CLIENTS, TOLERANCE, difference


def check(client):
    """`Client.run` also checks which engine the process loaded."""
    assert client.python.exists(), f"{client.python} is missing: run `make test-clients`"
    assert difference(client.run("octet"), client.run("onnxruntime")) <= TOLERANCE


@pytest.mark.parametrize("client", [c for c in CLIENTS if not c.needs_torch], ids=str)
def test_a_client_gives_onnx_runtimes_results(client):
    check(client)
