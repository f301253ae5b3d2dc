"""Pages in a browser that can reach nothing."""

from contextlib import contextmanager

from playwright.sync_api import expect


@contextmanager
def opened(browser, file, width=1280):
    """Any error, message, dialog or request fails the test."""
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page, trouble = context.new_page(), []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda sent: sent.url.startswith(("file:", "blob:", "data:")) or trouble.append(sent))
        page.goto(file.as_uri())
        drawn(page)
        assert not trouble, trouble
        yield page
        assert not trouble, trouble


def drawn(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0, timeout=120_000)


def column(page, heading):
    place = page.locator("#board th").all_text_contents().index(heading) + 1
    return page.locator(f"#board tbody td:nth-child({place})").all_text_contents()
