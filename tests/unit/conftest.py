import pytest
from scripted import Script


@pytest.fixture
def script():
    """Make a program's text, whose run a test then tells by hand."""
    return Script
