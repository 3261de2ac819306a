"""The page at /, in headless Chromium."""

import re
import shutil

import pytest
from harness import data, skip
from playwright.sync_api import expect, sync_playwright
from scripted import write_scripted
from serving import COMPLETIONS, Server

pytestmark = pytest.mark.slow

MARKUP = ['<img src=x onerror="document.title=1">', "<script>document.title=2</script>", "<b>&amp;"]


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        skip("chromium is not installed")
    expect.set_options(timeout=60000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_a_chat_stays_text_and_needs_nothing_from_outside(page, tmp_path):
    model = write_scripted(
        tmp_path / "model", ["<think>", "<i>Hm", "</think>", *MARKUP], do_sample=False
    )
    urls, complaints = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    with Server(model, "--chat-template", data("templates/Qwen-Qwen3-0.6B.jinja")) as server:
        page.goto(server.url)
        expect(page.get_by_role("status")).to_have_text("Running on cpu")
        expect(page.locator("#model")).to_have_text("model")
        for turn in (1, 2):
            send(page, MARKUP[0])
            expect(page.locator(".note")).to_have_count(turn)
            expect(page.locator("#send")).to_have_text("Send")
        expect(page.locator(".content")).to_have_text(["".join(MARKUP)] * 2)
        expect(page.locator(".user")).to_have_text([MARKUP[0]] * 2)
        expect(page.locator("details").last).to_contain_text("<i>Hm")
        expect(page.locator(".note").last).not_to_contain_text("(0 cached)")
        expect(page.locator("#steps")).to_contain_text("device-only")
        assert (page.title(), page.locator("#log :is(img, script, b, i)").count()) == ("Tandem", 0)
        assert complaints == []
        assert all(url.startswith(server.url) for url in urls)
    expect(page.get_by_role("status")).to_have_text("The server cannot be reached")


def test_a_key_the_live_view_and_stopping(page, babbler):
    flags = ["--chat-template", "chatml", "--api-key", "sesame", "--context", 65536]
    endless = {"prompt": "a", "max_tokens": 65000, "ignore_eos": True}
    with Server(babbler, *flags, "--max-running", 1, "--threads", 1) as server:
        page.goto(server.url)
        send(page, "Once")
        expect(page.get_by_role("alert")).to_contain_text("API key")
        expect(page.get_by_label("Message")).to_have_value("Once")
        page.get_by_label("API key").fill("sesame")
        with server.send(COMPLETIONS, endless, {"Authorization": "Bearer sesame"}):
            expect(page.locator("#running")).to_have_text("1")
            page.get_by_role("button", name="Send").click()
            expect(page.locator("#waiting")).to_have_text("1")
            expect(page.locator("#rate")).not_to_have_text("0")
            expect(page.locator("#device-text")).to_have_text(re.compile(r"[1-9]\d* of \d+ pages"))
            page.get_by_role("button", name="Stop").click()
            expect(page.locator("#waiting")).to_have_text("0")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.get_by_label("Message")).to_have_value("Once")
