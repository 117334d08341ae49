"""Rules that run the project's venv in the checkout, as `make` does. They are not hermetic."""

# Bazel's inputs and runfiles are symlinks, so pyproject.toml leads back to the checkout.
_ENTER_CHECKOUT = 'cd "$(dirname "$(readlink -f pyproject.toml)")"'
_PYTHON = '"${VENV:-.venv}/bin/python"'

# The venv imports the checkout, so the program that Bazel built has to be there. It is renamed
# into place, since the one that it replaces may be running.
_LAUNCHER = """\
#!/bin/sh
set -eu
built=$(readlink -f {program})
{enter_checkout}
used=src/supervisor/_keeper/exec-warden
if ! cmp -s "$built" $used; then
    install -m 755 "$built" $used.$$
    mv $used.$$ $used
fi
PATH=${{PATH#.:}}  # Bazel adds the current folder.
exec {python} "$@"
"""

def keeper_program(name, srcs):
    """Compiles the warden and its keepers, with warnings as errors.

    Args:
      name: the target's name. The program is NAME/exec-warden.
      srcs: its C sources and headers.
    """
    build = "scripts/build_keeper.py"
    command = "{} && {} {} --strict".format(_ENTER_CHECKOUT, _PYTHON, build).replace("$", "$$")
    native.genrule(
        name = name,
        srcs = srcs + [build, "pyproject.toml"],
        outs = [name + "/exec-warden"],
        cmd = 'output="$$PWD/$@" && {} --output "$$output"'.format(command),
        executable = True,
        local = True,  # The venv is not among its inputs.
    )

def _venv_test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    script = _LAUNCHER.format(
        program = ctx.file._program.short_path,
        enter_checkout = _ENTER_CHECKOUT,
        python = _PYTHON,
    )
    ctx.actions.write(launcher, script, is_executable = True)
    return [
        DefaultInfo(
            executable = launcher,
            runfiles = ctx.runfiles(ctx.files.data + [ctx.file._program, ctx.file._project]),
        ),
        RunEnvironmentInfo(inherited_environment = ["CI", "HOME", "LANG", "PATH", "VENV"]),
    ]

_venv_test = rule(
    implementation = _venv_test_impl,
    test = True,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "_program": attr.label(allow_single_file = True, default = "//:keeper"),
        "_project": attr.label(allow_single_file = True, default = "//:pyproject.toml"),
    },
)

def venv_test(name, **kwargs):
    """Runs the venv's Python with `args`.

    Args:
      name: the target's name.
      **kwargs: `args`, `data` and the other attributes of any test.
    """
    _venv_test(
        name = name,
        tags = [
            "exclusive",  # One suite's workers already fill a small machine.
            "external",  # Never cached: Bazel cannot see the venv, git or the kernel change.
            "local",  # No sandbox: the tests make their own namespaces and change user.
        ],
        **kwargs
    )

def pytest_suites(name, srcs, data):
    """Makes a target for each folder that holds one of `srcs`: a_b_test for tests/a/b.

    Args:
      name: the name of a suite of them all.
      srcs: test files under tests/. Those that are in no folder make up tests_test.
      data: what every test reads.
    """
    folders = {}
    for src in srcs:
        folders.setdefault(src.rpartition("/")[0], []).append(src)

    targets = []
    for folder, files in folders.items():
        targets.append(folder.removeprefix("tests/").replace("/", "_") + "_test")
        venv_test(
            name = targets[-1],
            # The files and not their folder, whose subfolders have targets of their own.
            args = ["-m pytest -q -n 4 --dist worksteal -m 'not install'"] + files,
            data = files + data,
            timeout = "eternal",  # pytest limits each test.
        )
    native.test_suite(name = name, tests = targets)
