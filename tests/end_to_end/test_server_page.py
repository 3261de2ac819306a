"""The page at /, in headless Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
from encoders import Encoder
from harness import data, skip
from playwright.sync_api import expect, sync_playwright
from scripted import pieces_of, write_scripted
from serving import COMPLETIONS, Server

pytestmark = pytest.mark.slow

JAVASCRIPT = Path("/usr/share/javascript")
MARKUP = ['<img src=x onerror="document.title=1">', "<script>document.title=2</script>", "<b>&"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        skip("chromium is not installed")
    if not all((JAVASCRIPT / name).exists() for name in ("marked", "highlight.js")):
        skip("libjs-marked and libjs-highlight.js are not installed")
    expect.set_options(timeout=60000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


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


CODE = 'if (a < b)\n\tputs("</pre><i>&amp;");'
MARKDOWN = f"""# Title
**Bold** [good](https://example.invalid/?a=1&b=2) [bad](javascript:alert(1)) ![cat](/cat.png)

<div onclick="alert(1)">

| A |
|--:|
| `<u>` |

```c
{CODE}"""


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer") / "model"
    return write_scripted(folder, pieces_of(MARKDOWN), do_sample=False)


def copied(page, button):
    page.get_by_label(button).click()
    expect(page.get_by_label(button)).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def test_markdown_and_code(page, writer):
    page.set_viewport_size({"width": 320, "height": 640})
    with Server(writer, "--chat-template", "chatml") as server:
        page.goto(server.url)
        send(page, "**a**")
        expect(page.locator(".note")).to_contain_text("tokens")
        assert server.ask("/page/marked/marked.js").status == 404
    content = page.locator(".content")
    texts = {"h1": "Title", "strong": "Bold", "td.right code": "<u>", ".hljs-keyword": "if"}
    for selector, text in texts.items():
        expect(content.locator(selector)).to_have_text(text)
    links = content.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://example.invalid/?a=1&b=2"]
    expect(content).to_contain_text('<div onclick="alert(1)">')
    assert content.locator("img, i, u, [onclick]").count() == 0
    expect(page.locator(".user")).to_have_text("**a**")
    assert (copied(page, "Copy the code"), copied(page, "Copy the reply")) == (CODE, MARKDOWN)

    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.get_by_label("System prompt")).to_be_hidden()
    page.get_by_role("button", name="Settings").click()
    expect(page.get_by_label("System prompt")).to_be_visible()


def test_without_the_libraries_replies_are_plain(page, writer, tmp_path, monkeypatch):
    monkeypatch.setenv("TANDEM_JAVASCRIPT_DIR", str(tmp_path))
    with Server(writer, "--chat-template", "chatml") as server:
        page.goto(server.url)
        send(page, "a")
        expect(page.locator(".note")).to_contain_text("tokens")
    assert page.locator(".content").text_content() == MARKDOWN
    expect(page.get_by_text("libjs-marked")).to_be_visible()


def ask(page, act):
    """The request that `act` causes, once it has been answered."""
    with page.expect_request("**/chat/completions") as asked:
        act()
    expect(page.locator("#send")).to_have_text("Send")
    return asked.value.post_data_json


def test_settings_a_reload_and_regenerating(page, babbler):
    with Server(babbler, "--chat-template", "chatml", "--context", 512) as server:
        page.goto(server.url)
        page.get_by_label("System prompt").fill("Be a")
        page.get_by_label("Max tokens").fill("8")
        page.get_by_label("Seed").fill("1")
        page.get_by_label("Temperature").fill("5")
        first = ask(page, lambda: send(page, "Once"))
        assert (first["max_tokens"], first["temperature"], "top_p" in first) == (8, 5, False)
        assert [message["content"] for message in first["messages"]] == ["Be a", "Once"]
        expect(page.locator(".note")).to_contain_text("ended at max tokens")
        reply = copied(page, "Copy the reply")

        page.get_by_label("Message").fill("Unsent")
        page.reload()
        expect(page.get_by_label("Message")).to_have_value("Unsent")
        expect(page.locator("#model")).to_have_text("babbler")
        regenerate = page.get_by_role("button", name="Regenerate").click
        page.get_by_label("Top-p").fill("2")
        regenerate()
        expect(page.get_by_role("alert")).to_contain_text("Top-p")
        assert copied(page, "Copy the reply") == reply

        page.get_by_label("Top-p").fill("")
        page.get_by_label("Seed").fill("2")
        assert ask(page, regenerate) == first | {"seed": 2, "model": "babbler"}
        other = copied(page, "Copy the reply")
        assert other != reply
        turns = ask(page, lambda: send(page, "Then"))["messages"]
        assert turns[2:] == [
            {"role": "assistant", "content": other},
            {"role": "user", "content": "Then"},
        ]

        second_tab = page.context.new_page()
        second_tab.goto(server.url)
        expect(second_tab.locator(".user")).to_have_text(["Once", "Then"])
        second_tab.get_by_role("button", name="New chat").click()
        expect(page.locator(".user")).to_have_count(0)
        expect(page.get_by_label("System prompt")).to_have_value("Be a")


def test_version_1_of_the_store_opens_and_a_damaged_one_is_passed_over(page, babbler):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "*b*"}]
    first = {"version": 1, "system": "S", "settings": {"top_k": "3"}, "messages": turns}
    with Server(babbler, "--chat-template", "chatml") as server:
        page.goto(server.url)
        for stored in ("{", '{"messages": [null]}', json.dumps(first)):
            page.evaluate("text => localStorage.setItem('tandem-chat-v1', text)", stored)
            page.reload()
            expect(page.get_by_role("status")).to_have_text("Running on cpu")
    expect(page.locator(".content em")).to_have_text("b")
    expect(page.get_by_label("Top-k")).to_have_value("3")


def test_the_chooser_offers_the_models_that_generate(page, writer, tmp_path):
    embedder = Encoder().write_folder(tmp_path / "embedder")
    other = write_scripted(tmp_path / "other", ["Hello"], do_sample=False)
    for folder in (other, writer):
        (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    odd_name = 'a "b" {c}'
    names = ["--name", "e", "--name", "w", "--name", odd_name]
    with Server(embedder, writer, other, *names) as server:
        page.goto(server.url)
        expect(page.locator("#model option")).to_have_text(["w", odd_name])
        expect(page.get_by_role("status")).to_have_text("Loads when it is asked")
        page.get_by_label("Model").select_option(odd_name)
        assert ask(page, lambda: send(page, "a"))["model"] == odd_name
        expect(page.locator(".content")).to_have_text("Hello")
        page.reload()
        expect(page.get_by_label("Model")).to_have_value(odd_name)
        expect(page.get_by_role("status")).to_have_text("Running on cpu")
        page.get_by_label("Model").select_option("w")
        expect(page.get_by_role("status")).to_have_text("Loads when it is asked")
