"""The app, in Chromium, started as users start it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from urllib.parse import urlparse

import numpy as np
import psutil
import pytest
from dicom_files import AS_CT, series
from helpers import ROOT, SHADOW, files_in, free_port, python
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=90_000)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]


@contextmanager
def running_app(temporary):
    port, environment = free_port(), {**os.environ, "TMPDIR": str(temporary), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-m", "eda_diffusers", "app", "--no-browser", "--port", str(port)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("127.0.0.1" in line for line in server.stdout)
            yield server, f"http://127.0.0.1:{port}"
        finally:
            server.send_signal(signal.SIGTERM)


class Visitor:
    def __init__(self, page):
        self.page, self.report = page, page.locator("#report textarea")

    def choose(self, model):
        self.page.get_by_label(model, exact=True).check()
        expect(self.report).to_have_value("")

    def drop(self, *paths):
        self.page.locator("#files input[type=file]").set_input_files(paths)

    def wait_for(self, words):
        expect(self.report).to_have_value(re.compile(words))

    @contextmanager
    def new_picture(self):
        picture = self.page.locator("#removed img")
        before = picture.get_attribute("src")
        yield
        expect(picture).not_to_have_attribute("src", before)

    def download(self):
        with self.page.expect_download() as download:
            self.page.get_by_text("Download the result").click()
        return download.value.path()


def photos(visitor, cli, photo, folder):
    page, source = visitor.page, folder / "<img src=x onerror=alert(1)>.png"
    Image.fromarray(photo).save(source)
    visitor.choose("shadow")
    (folder / "bad.jpg").write_text("no picture")
    visitor.drop(folder / "bad.jpg")
    visitor.wait_for("bad.jpg: not a readable")
    visitor.drop(source)
    visitor.wait_for("of the photo relit")
    assert cli(*SHADOW, source, "-o", folder / "expected.png") == (0, [])
    np.testing.assert_allclose(
        np.asarray(Image.open(visitor.download()), int), Image.open(folder / "expected.png"), atol=1
    )
    unaided = visitor.report.input_value()

    with visitor.new_picture():
        page.locator("#target img").click()
    with visitor.new_picture():
        page.get_by_role("button", name="Undo", exact=True).last.click()
    expect(visitor.report).to_have_value(unaided)
    page.get_by_role("tab", name="Brush over it").click()
    canvas = page.locator("#editor canvas").first
    page.locator("#editor").get_by_label("Brush", exact=True).click()
    canvas.hover()
    box = canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 + 40, steps=8)
    page.mouse.up()
    with visitor.new_picture():
        page.get_by_text("Remove what is brushed").click()
    visitor.wait_for("of the photo relit")
    page.get_by_label("number input for strength").fill("0")
    page.get_by_label("number input for strength").blur()
    visitor.wait_for(" 0.0% of the photo relit")


def scans(visitor, screws, folder):
    page = visitor.page
    visitor.choose("ct-metal")
    volume = np.stack([screws.degraded.clip(max=900), screws.degraded, screws.degraded.clip(max=900)], axis=2)
    visitor.drop(*series(folder / "series", volume, **AS_CT).iterdir())
    visitor.wait_for("metal in 1 of 3 slices")
    assert sorted(zipfile.ZipFile(visitor.download()).namelist()) == ["IM00", "IM01", "IM02"]
    expect(page.get_by_label("White at")).to_have_value("240")
    page.get_by_label("Window").click()
    page.get_by_role("option", name="bone").click()
    expect(page.get_by_label("White at")).to_have_value("1500")
    with visitor.new_picture():
        page.get_by_label("number input for Slice").fill("0")
    with visitor.new_picture():
        page.get_by_label("coronal").check()
    visitor.choose("mri-bias")
    page.get_by_text("Try an example").click()
    visitor.wait_for("field from")


def test_a_visit(cli, photo, screws, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    hosts, dialogs = set(), []
    with running_app(temporary) as (server, address), sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(
            viewport={"width": 1400, "height": 1400}
        )
        page.on("request", lambda request: hosts.add(urlparse(request.url.removeprefix("blob:")).hostname))
        page.on("dialog", dialogs.append)
        page.goto(address)
        expect(page.get_by_label("threshold")).to_be_visible()
        photos(Visitor(page), cli, photo, tmp_path)
        scans(Visitor(page), screws, tmp_path)
        sockets = psutil.Process(server.pid).net_connections()
        assert {end.ip for one in sockets for end in (one.laddr, one.raddr) if end} == {"127.0.0.1"}
        assert files_in(temporary)
    assert hosts - {None} == {"127.0.0.1"} and not dialogs and files_in(temporary) == []


def test_the_space_builds_the_app():
    assert "Blocks" in python("-c", "import space; print(type(space.app))", PYTHONPATH=str(ROOT / "examples"))
