"""Makes `import onnxruntime` give octet, so that a program moves to it unchanged.

    python -m octet.as_onnxruntime script.py [ARGUMENT...]
    python -m octet.as_onnxruntime -m module [ARGUMENT...]

Inside a program, call `octet.as_onnxruntime.install()` before anything imports onnxruntime.
"""

import os
import re
import sys
from pathlib import Path

from octet._errors import Error

__all__ = ["install"]

# It holds a package named onnxruntime. Being on the path, and not patched into sys.modules, it
# also reaches child processes and importlib.metadata.
_FOLDER = Path(__file__).with_name("_drop_in")


def install() -> None:
    """From now on, this process and its `multiprocessing` children import octet as onnxruntime."""
    imported = sys.modules.get("onnxruntime")
    if imported and not hasattr(imported, "__octet_version__"):
        raise Error(
            "ONNX Runtime is already imported, and whatever imported it would go on using it: "
            "call install() first, or use `python -m octet.as_onnxruntime`"
        )
    if sys.path[:1] != [str(_FOLDER)]:
        sys.path.insert(0, str(_FOLDER))


def _interpreter_flags() -> list[str]:
    """Those that came before this module's name, such as -u."""
    flags = sys.orig_argv[1 : -len(sys.argv)]
    if flags and re.fullmatch("-[a-zA-Z]*m", flags[-1]):
        flags[-1] = flags[-1].removesuffix("m")
    return [flag for flag in flags if flag != "-"]


def _main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["-h"], ["--help"]):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    if sys.flags.ignore_environment or arguments[0] in ("-E", "-I"):
        sys.exit("octet.as_onnxruntime needs PYTHONPATH, which -E and -I turn off: call install()")
    folders = [str(_FOLDER), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.execv(sys.executable, [sys.executable, *_interpreter_flags(), *arguments])


if __name__ == "__main__":
    _main()
