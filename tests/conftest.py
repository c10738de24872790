import pytest

pytest.register_assert_rewrite("harness")

from harness import Broker  # noqa: E402


@pytest.fixture
def new_broker(tmp_path):
    """Makes brokers that are not yet started, and cleans up after them."""
    made = []

    def make():
        made.append(Broker(tmp_path))
        return made[-1]

    yield make
    for broker in made:
        broker.close()


@pytest.fixture
def broker(new_broker):
    """A running broker with the default configuration."""
    return new_broker().start()
