import re

import pytest

from supervisor._mcp.console import page


def test_every_file_that_the_page_needs_is_served_with_strict_headers():
    needed, served = {"/"}, set()
    while needed - served:
        path = min(needed - served)
        body, headers = page(path)
        served.add(path)
        names = re.findall(r'"(?:console|\.)/([\w.]+)"', body.decode())
        needed |= {f"/console/{name}" for name in names}
        policy = dict(each.split(" ", 1) for each in headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["referrer-policy"] == "no-referrer"
    assert {"/console/app.js", "/console/dom.js", "/console/frame.css"} <= served
    assert page("/")[1]["content-type"] == "text/html; charset=utf-8"
    assert page("/console/app.js")[1]["content-type"] == "text/javascript; charset=utf-8"


@pytest.mark.parametrize(
    "path", ["", "/console/", "/console/../views.py", "/console/views.py", "/app.js", "/api/status"]
)
def test_no_other_path_is_served(path):
    assert page(path) is None
