"""The pinned tests are never edited, so the longer ones are marked from here."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if getattr(item, "originalname", "") == "test_a_run_keeps_its_names_and_numbers" and (
            "method=" in item.name or "target_period" in item.name
        ):
            item.add_marker(pytest.mark.slow)
