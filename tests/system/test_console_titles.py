"""The console's title, which is all that a tab in the background shows."""

from playwright.async_api import expect

from tests.support.browser import visit
from tests.support.chats import chat


async def test_the_title_names_the_page_or_counts_the_stopped_sessions(page, start):
    proxy = await start()
    await proxy.post(chat(), session="<b>nightly")
    titles = {
        "page=clients": "Clients",
        "session=%3Cb%3Enightly": "<b>nightly",
        "session=gone": "Not found",
        "page=sessions": "Sessions",
        "": "Overview",
    }

    for place, title in titles.items():
        await visit(page, proxy, place)
        await expect(page).to_have_title(f"{title} · llmguard")

    await proxy.admin("POST", "/sessions/%3Cb%3Enightly/stop", {})
    await expect(page).to_have_title("1 stopped · llmguard")
