import shutil

import pytest

from actorgraph import START, InMemorySaver, StateGraph, interrupt

sync_api = pytest.importorskip("playwright.sync_api", reason="the page's tests need playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the page's tests need chromium on PATH")
expect = sync_api.expect

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
MARKUP = '"><img id=planted src=x><b id=planted>'


def thread(name):
    return {"configurable": {"thread_id": name}}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS.split(), "--disable-sync"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser, served):
    """Fails its test if a script raised, the content policy was broken or another host was asked for anything."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def test_markup_stays_text_everywhere(chain, served, page):
    def check(state):
        if state["fails"]:
            raise ValueError(MARKUP)
        interrupt(MARKUP)

    graph = chain({"__proto__": lambda state: {MARKUP: MARKUP}, MARKUP: check}, InMemorySaver(), name=MARKUP)
    client = served(graph)
    graph.invoke({"fails": False}, thread("asks" + MARKUP))
    with pytest.raises(ValueError):
        graph.invoke({"fails": True}, thread(MARKUP))
    page.goto(client.server.url)
    page.locator("#nodes tr").first.click()
    for part in ("name", "graph", "nodes", "runs", "timeline", "events", "approvals", "drawer-name", "drawer-facts"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    expect(page.locator(".node")).to_have_count(2)
    expect(page.locator("#planted, #drawer-controls button, #approvals form")).to_have_count(0)

    page.goto(served(graph.checkpointer).server.url)
    for part in ("graph", "runs", "timeline", "approvals"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    expect(page.locator("#planted")).to_have_count(0)


def test_an_operator_signs_in_answers_and_pauses(chain, served, page):
    graph = chain({"pay": lambda state: {"answer": interrupt("Pay?")}}, InMemorySaver())
    client = served(graph, token="a+b", controls=True)
    graph.invoke({}, thread("42"))
    page.goto(client.server.url)
    page.get_by_label("Token").fill("a+b")
    page.keyboard.press("Enter")
    page.get_by_label("Answer").fill('{"amount": 3}')
    page.get_by_role("button", name="Answer").click()
    expect(page.locator("#runs")).to_contain_text("done")
    assert graph.get_state(thread("42")).values == {"answer": {"amount": 3}}
    page.locator(".node").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#nodes")).to_contain_text("paused")
    client.server.close()
    expect(page.locator("#banner")).to_contain_text("does not answer")


def test_200_nodes_are_drawn_and_an_injected_one_appears(served, page):
    builder = StateGraph()
    for n in range(200):
        builder.add_node(f"n{n}", lambda state: None).add_edge(f"n{n - 20}" if n >= 20 else START, f"n{n}")
    graph = builder.compile()
    page.goto(served(graph, token="a+b").server.link)
    expect(page.locator(".node")).to_have_count(200)
    assert "token" not in page.url
    graph.inject_node("audit", lambda state: None)
    expect(page.locator(".node[data-origin=injected]")).to_contain_text("audit")
    expect(page.locator(".chart canvas")).to_have_count(3)
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 13, 17)")


def test_the_page_does_not_say_that_all_is_well_when_it_is_not(chain, served, page):
    nodes, saver = {"pay": lambda state: interrupt("Pay?")}, InMemorySaver()
    chain(nodes, saver, name=MARKUP).invoke({}, thread("42"))
    builder = StateGraph().add_node("a", lambda state: None).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", lambda state: state["missing"]).compile(saver)
    page.goto(served(graph).server.url)
    expect(page.locator("#waiting-note")).to_contain_text(MARKUP)
    expect(page.locator("#waiting-note")).not_to_contain_text("nothing needs an answer")
    expect(page.locator("#verdict")).to_have_text("healthy")
    graph.batch([{}] * 5, [thread(number) for number in range(5)], return_exceptions=True)
    expect(page.locator("#verdict")).to_have_text("runs are failing")
