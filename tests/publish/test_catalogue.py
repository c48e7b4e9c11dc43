"""index.html, in Chromium."""

import shlex
import shutil
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.publish.support import PUBLISH, add_target, answer, rebuild
from tests.support.commands import CHECKOUT, kernelyard, program, run
from tests.support.server import serve
from tests.support.tiny import Tiny

MARKUP = '</p><img src=x onerror="alert(1)"> & $SITE ${x}'
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def url(_upgraded, gk_release, tmp_path_factory):
    """gk-cpu, and the tiny library with a yanked 1.3 and a target that was never published."""
    tiny = Tiny(shutil.copytree(_upgraded.root, tmp_path_factory.mktemp("web") / "it's here"))
    add_target(tiny, "other")
    tiny.edit(tiny.recipe, '"A tiny library"', f"'{MARKUP}'")
    rebuild(tiny, "1.3")
    tiny.kernelyard(*PUBLISH)
    tiny.kernelyard("yank", "tiny-cpu", "1.3", "--to", "site", "--reason", MARKUP)
    kernelyard(*PUBLISH, "--dist", gk_release.dist, "--repo", CHECKOUT, cwd=tiny.root)
    with serve(tiny.root.parent) as server:
        yield f"{server}/it%27s%20here/site"


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser, url):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(f"{url}/")
        yield page
    assert not errors
    assert {each.partition("#")[0] for each in requests} == {f"{url}/"}


def choose(page, **choices):
    for name, value in choices.items():
        page.locator(f"select[name={name}]").select_option(value)
    return page.locator("section:visible")


def copied(page):
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button")).to_have_text("Copied")
    return shlex.split(page.evaluate("navigator.clipboard.readText()"))


def test_the_copied_pip_command_installs_the_newest_version_that_is_not_yanked(page, tmp_path):
    choose(page, library="tiny")
    pip, *arguments = copied(page)
    run(sys.executable, "-m", pip, "--isolated", *arguments, "--target", tmp_path)
    assert answer(tmp_path) == 42
    assert (tmp_path / "kernelyard_tiny_cpu-1.2.dist-info").is_dir()


def test_it_shows_the_conda_command_and_each_files_facts(page, url):
    shown = choose(page, library="gk", hardware="CPU", platform="linux-x86_64", installer="conda")
    channels = ["-c", f"{url}/conda", "-c", "conda-forge"]
    packages = ["kernelyard-gk", "kernelyard-libgk=*=cpu_*"]
    assert copied(page) == ["conda", "install", *channels, *packages]
    card = shown.locator("article:visible")
    for fact in ("iB, published", "glibc 2.28 or later", "x86-64-v3", "computed lib/libgk.so"):
        expect(card).to_contain_text(fact)
    report = card.get_by_role("link", name="Full report").evaluate("link => link.href")
    evidence = page.request.get(report).json()
    assert evidence["audit"]["binaries"]
    assert evidence["receipts"][0]["sha256"] == evidence["sha256"]
    for link in page.locator("a[href]:not([href^='#']):not([href^='http'])").all():
        assert page.request.head(link.evaluate("link => link.href")).ok


def test_an_unpublished_target_has_no_command_and_a_link_leads_to_it(page):
    page.get_by_role("link", name="tiny-other").click()
    expect(page.locator("section:visible")).to_contain_text("Not published")
    expect(page.locator("select[name=library]")).to_have_value("tiny")
    expect(page.get_by_role("button")).to_have_count(0)


def test_a_recipes_text_stays_text_and_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    shown = choose(page, library="tiny")
    shown.locator("summary:visible", has_text="Earlier").click()
    expect(shown.get_by_text(MARKUP)).to_have_count(2)
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_can_be_read_without_scripts(browser, url):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{url}/")
        expect(page.get_by_text("$SITE/simple 'kernelyard-gk[cpu]'")).to_be_visible()
