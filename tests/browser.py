"""A real browser with a fresh profile. A test module gets the fixture by importing it."""

import os
import shutil

import pytest

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1400,900",
)


@pytest.fixture
def browser(tmp_path_factory, monkeypatch):
    """Selenium's driver of the installed Chromium. Nothing is downloaded, and no statistics are sent."""
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs chromium and chromedriver on PATH")
    monkeypatch.setenv("SE_OFFLINE", "true")  # for Selenium Manager, which a driver's path already spares us
    monkeypatch.setenv("SE_AVOID_STATS", "true")

    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (*FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium does not start as root with its sandbox
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver
