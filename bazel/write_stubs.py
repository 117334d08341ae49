"""Writes stand-ins for the modules that Bazel's built-in `bazel_tools` depends on.

The project's rules use none of them, but Bazel would download them all before running anything.
"""

import sys
from pathlib import Path

# One platform, on which everything runs, and which is not Windows.
_PLATFORMS = {
    "host/BUILD.bazel": 'platform(name = "host", visibility = ["//visibility:public"])',
    "host/constraints.bzl": "HOST_CONSTRAINTS = []",
    "os/BUILD.bazel": """
constraint_setting(name = "os")
constraint_value(name = "windows", constraint_setting = ":os", visibility = ["//visibility:public"])
""",
}

# @bazel_tools//tools/test declares one sh_binary, which only `bazel coverage` runs.
_RULES_SHELL = {
    "shell/BUILD.bazel": "",
    "shell/sh_binary.bzl": "def sh_binary(**kwargs): native.filegroup(**kwargs)",
}

STUBS = {
    "apple_support": {},
    "buildozer": {},
    "platforms": _PLATFORMS,
    "protobuf": {},
    "rules_cc": {},
    "rules_java": {},
    "rules_license": {},
    "rules_python": {},
    "rules_shell": _RULES_SHELL,
    "zlib": {},
}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(bazelrc: Path) -> None:
    folder = bazelrc.parent
    (folder / "registry").mkdir(parents=True, exist_ok=True)
    options = [f"--registry=file://%workspace%/{folder}/registry"]
    for module, files in STUBS.items():
        for name, text in {"MODULE.bazel": f'module(name = "{module}")\n', **files}.items():
            write(folder / module / name, text)
        options.append(f"--override_module={module}=%workspace%/{folder}/{module}")
    write(bazelrc, "".join(f"common {option}\n" for option in options))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
