"""Chromium, driven as a person would: by what is on the screen, waiting for it to appear."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common.exceptions import (
    ElementClickInterceptedException,
    ElementNotInteractableException,
    StaleElementReferenceException,
    TimeoutException,
)
from selenium.webdriver.support.ui import Select, WebDriverWait

AXE = Path(os.environ.get("FLEET_TOOLS") or Path(__file__).parents[2] / ".tools", "share/axe/node_modules/axe-core")
DESKTOP, PHONE = (1440, 900), (390, 800)
_FLAGS = (
    "headless disable-gpu disable-dev-shm-usage disable-background-networking disable-component-update disable-sync"
)
_NOT_YET = (StaleElementReferenceException, ElementNotInteractableException, ElementClickInterceptedException)
_VISIBLE = "return [...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}; see .ci/tools")
    return found


@contextlib.contextmanager
def chromium(downloads):
    options = webdriver.ChromeOptions()
    for flag in [*_FLAGS.split(), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    service = webdriver.ChromeService(require(shutil.which("chromedriver"), "Chromium and chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        page = Page(driver, downloads)
        page.display()
        yield page


class Page:
    def __init__(self, driver, downloads):
        self.driver, self.downloads, self.url = driver, downloads, ""

    def display(self, size=DESKTOP, scheme="light"):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        )

    def go(self, path):
        self.driver.get(f"{self.url}#{path}")

    def run(self, script, *args):
        return self.driver.execute_script(script, *args)

    def until(self, condition, what="the condition"):
        try:
            return WebDriverWait(self.driver, 60, 0.03, _NOT_YET).until(lambda _: condition())
        except TimeoutException:
            raise AssertionError(f"Waited for {what}. {self.errors()}\n{self.text('body')[:3000]}") from None

    def all(self, selector, text=""):
        return self.run(f"{_VISIBLE}.filter((each) => each.innerText?.includes(arguments[1]) ?? true)", selector, text)

    def texts(self, selector):
        return self.run(f"{_VISIBLE}.map((each) => each.innerText.trim())", selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def see(self, selector, text=""):
        return self.until(lambda: self.all(selector, text), f"{selector} with {text!r}")[0]

    def gone(self, selector, text=""):
        self.until(lambda: not self.all(selector, text), f"{selector} with {text!r} to go")

    def click(self, selector, text=""):
        self.until(lambda: self.see(selector, text).click() or True, f"{selector} to take a click")

    def fill(self, selector, text):
        field = self.see(selector)
        field.clear()
        field.send_keys(text)

    def choose(self, selector, value):
        Select(self.see(selector)).select_by_value(value)

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def downloaded(self, name):
        return self.until(lambda: (self.downloads / name).exists() and self.downloads / name, name)

    def errors(self):
        """Exceptions and breaches of the content security policy. Tests cause failed requests on purpose."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]

    def flaws(self):
        """What axe objects to, in the light on a desktop and in the dark on a phone; and any sideways scrolling."""
        if not self.run("return Boolean(window.axe)"):
            require(AXE.is_dir(), "axe-core")
            self.driver.execute_cdp_cmd("Runtime.evaluate", {"expression": (AXE / "axe.min.js").read_text()})
        found = []
        for display in ((PHONE, "dark"), (DESKTOP, "light")):
            self.display(*display)
            violations = self.run(
                "return axe.run({resultTypes: ['violations'], preload: false}).then((r) => r.violations)"
            )
            found += [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in violations]
            found += ["too wide"] * self.run("return document.documentElement.scrollWidth > innerWidth")
        return found
