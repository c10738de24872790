import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("untidy")

from harness import BUILD  # noqa: E402
from untidy import HostBroker, require_users  # noqa: E402


def public_folder(parent):
    with tempfile.TemporaryDirectory(prefix="weir-test-", dir=parent) as folder:
        Path(folder).chmod(0o1777)
        yield Path(folder)


@pytest.fixture(scope="session")
def on_disk():
    yield from public_folder("/tmp")


@pytest.fixture(scope="session")
def in_memory():
    yield from public_folder("/dev/shm")


@pytest.fixture(scope="session")
def programs(on_disk):
    """Copies, since other users may be unable to reach the build."""
    folder = on_disk / "programs"
    folder.mkdir()
    libraries = (BUILD / "lib/.libs").glob("libweir*.so.?")
    for path in shutil.which("brokerd"), shutil.which("weir"), BUILD / "tests/host/tenant", *libraries:
        Path(shutil.copy(path, folder)).chmod(0o755)
    folder.chmod(0o755)
    return folder


@pytest.fixture
def new_broker(on_disk, in_memory, programs):
    made = []

    def make(kind="name", user=None):
        if user is not None:
            require_users()
        made.append(HostBroker(on_disk, programs, user, in_memory if kind == "folder" else None))
        return made[-1]

    yield make
    for broker in made:
        broker.close()


@pytest.fixture(params=["name", "folder"])
def kind(request):
    return request.param
