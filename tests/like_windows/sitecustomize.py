"""With this folder on PYTHONPATH, a Python on Linux refuses fl-aver what Windows would.

Libraries are left alone, since they have their own code for Windows.
"""

import builtins
import importlib
import ntpath
import os
import sys
import types
import warnings
from contextlib import suppress
from pathlib import Path

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
POSIX_NAMES = {
    "os": "O_DIRECTORY O_NOFOLLOW O_NONBLOCK chown fdatasync fork getloadavg getpgid getuid geteuid killpg mkfifo nice "
    "posix_fadvise pread pwrite register_at_fork sched_getaffinity sched_setaffinity setsid statvfs sysconf uname",
    "select": "epoll poll",
    "selectors": "EpollSelector PollSelector",
    "signal": "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGSTOP SIGUSR1 alarm pthread_kill pthread_sigmask setitimer",
    "socket": "AF_UNIX SO_REUSEPORT TCP_USER_TIMEOUT",
}


def as_on_windows(name):
    module = types.ModuleType(name)
    absent = POSIX_NAMES[name].split()
    vars(module).update({key: value for key, value in vars(importlib.import_module(name)).items() if key not in absent})
    if name == "os":
        module.name = "nt"
    return module


def is_ours(names):
    return str((names or {}).get("__name__")).startswith("fl_aver")


def restricted_import(name, globals=None, locals=None, fromlist=(), level=0, usual=builtins.__import__):
    if is_ours(globals) and name in POSIX_MODULES:
        raise ModuleNotFoundError(f"Windows has no module {name}")
    if is_ours(globals) and name in POSIX_NAMES:
        return as_on_windows(name)
    return usual(name, globals, locals, fromlist, level)


def we_are_calling():
    """Directly, or through pathlib, shutil or tempfile."""
    frame = sys._getframe(2)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame and is_ours(frame.f_globals)


def open_or_mapped():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield str(descriptor.readlink())
    yield from (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text("utf-8").splitlines())


def refuse_if_in_use(path, folder):
    target = os.path.realpath(path if folder < 0 else Path(f"/proc/self/fd/{folder}", path))
    if any(used == target or used.startswith(f"{target}/") for used in open_or_mapped()):
        raise PermissionError(13, "Windows cannot replace or delete a file that is in use", target)


def refuse_if_misnamed(path):
    if ntpath.isreserved(path):
        raise OSError(22, "Windows has no such file name", path)


def audit(event, arguments):
    if event not in ("open", "os.mkdir", "os.rename", "os.remove", "os.symlink") or not we_are_calling():
        return
    path = arguments[0]
    if event == "os.symlink":
        raise PermissionError(1, "Windows lets only administrators make symbolic links")
    if event in ("open", "os.mkdir") and not isinstance(path, int):
        refuse_if_misnamed(path)
    if event == "open" and sys._getframe(1).f_globals["__name__"] != "shutil" and os.path.isdir(path):  # noqa: PTH112
        raise PermissionError(13, "Windows cannot open a folder", path)
    if event == "os.remove":
        refuse_if_in_use(path, arguments[1])
    if event == "os.rename":
        refuse_if_misnamed(arguments[1])
        refuse_if_in_use(path, arguments[2])
        refuse_if_in_use(arguments[1], arguments[3])


builtins.__import__ = restricted_import
sys.addaudithook(audit)
# With PYTHONWARNDEFAULTENCODING, this refuses text in the locale's encoding, which on Windows is rarely UTF-8.
warnings.filterwarnings("error", category=EncodingWarning, module="fl_aver")
