r"""A pytest plugin that gives tests the `package` fixture, a `PackageUnderTest`.

It loads by itself, and needs the `gate` extra. Each test gets a real worker, in a private runtime
that shares no state with yours. The same test file can serve as the package's contract.

```python
# test_lines.py
async def test_it_counts(package):
    (package.workspace / "two").write_text("a\nb\n")
    assert await package.call("count", {"path": "two"}) == 2
```

`test_NAME.py` tests the nearest `NAME.py`, or else folder package `NAME`, in or above its folder,
up to the git root or the folder in which pytest started. The option `--supervisor-package=PATH`
names another.

To give the package settings, define a fixture `package_settings` that returns them as a dict.

A test that takes `package` must be an `async def`. It runs under trio, and needs no marker. The
plugin leaves all other tests alone.
"""

from supervisor.testing._package import PackageUnderTest

__all__ = ["PackageUnderTest"]
