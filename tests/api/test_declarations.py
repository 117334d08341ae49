"""Every operation is declared once, and its types hold for whoever sends it."""

import dataclasses
import inspect
import json

import pytest

from supervisor._api import Operations, contracts, holds, parse_request, state, wire
from supervisor.client import AsyncClient, Client
from supervisor.runtime import Runtime
from support.versions import refusal

RULES = contracts.ContractRules(timeout=5)
CONTRACT = contracts.SetContractRequest("demo", b"caf\xe9", [(b"\xff", "test_it")], RULES)


@pytest.mark.parametrize(
    ("op", "params", "field"),
    [
        ("hold", {"packages": "demo", "holder": "ada", "ttl": 5}, "packages"),
        ("hold", {"packages": ["demo", 1], "holder": "ada", "ttl": 5}, "packages"),
        ("hold", {"packages": ["demo"], "holder": "ada", "ttl": True}, "ttl"),
        ("gc", {"dry_run": "no"}, "dry_run"),
        ("stop", {"package": None}, "package"),
        ("stage", {"package": "demo", "source": 7}, "source"),
        ("call", {"tool": "a.b", "arguments": {}, "texts": [["a", "b", "c"]]}, "texts"),
        ("call", {"tool": "a.b", "arguments": {}, "texts": [], "env": {"A": 1}}, "env"),
        ("call", {"tool": "a.b", "arguments": [], "texts": []}, "arguments"),
        ("set_contract", CONTRACT.to_json() | {"rules": {"approve": 1}}, "approve"),
        ("set_contract", CONTRACT.to_json() | {"rules": []}, "rules"),
    ],
)
def test_a_request_of_the_wrong_type_is_refused_by_the_name_of_its_field(op, params, field):
    assert field in refusal("INVALID_ARGUMENT", parse_request, op, params).message


def test_a_request_crosses_json_unchanged():
    sent = json.loads(wire.encode_request(1, CONTRACT))
    received = parse_request(sent["op"], sent["params"])
    assert (received.source, received.rules) == (CONTRACT.source, RULES)
    assert list(map(tuple, received.controls)) == CONTRACT.controls


def test_a_reply_is_frozen_and_ignores_the_fields_of_a_later_release():
    hold = {"holder": "ada", "packages": ["demo"], "expires_at": "then", "state": "held"}
    document = {"workspace": "w", "state_dir": "s", "pid": None, "served": False, "packages": {}}
    status = state.Status.from_json(document | {"holds": [hold | {"later": 1}], "nodes": []})
    assert status.holds == [holds.HoldInfo(**hold)]
    assert status.to_json() == document | {"holds": [hold]}
    assert dataclasses.asdict(status) == status.to_json() | {
        "fleet": None,
        "nodes": [],
        "http": None,
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        status.pid = 1


def test_the_runtime_and_both_clients_have_the_same_methods():
    names = [name for name in dir(Operations) if not name.startswith("_")]
    assert {"call", "hold", "set_contract", "status"} <= set(names)
    for name in names:
        methods = [getattr(each, name) for each in (Runtime, AsyncClient, Client)]
        assert len({str(inspect.signature(method)) for method in methods}) == 1
        assert list(map(inspect.iscoroutinefunction, methods)) == [True, True, False]
