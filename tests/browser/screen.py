"""Pressing keys, and reading what the browser really shows."""

import numpy as np

import regrasp

_STILL = """() => {
  const videos = [...document.querySelectorAll("main video")];
  return videos.length && videos.every((video) => video.readyState >= 2 && !video.seeking && video.paused);
}"""
_PIXELS = """(video, width, height) => {
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(video, 0, 0, width, height);
  return [...context.getImageData(0, 0, width, height).data.filter((_, n) => n % 4 === 1)];
}"""
# A notice goes after some seconds, and a busy machine may not look in time.
KEEP_NOTICES = """window.noticed = [];
new MutationObserver((changes) => {
  for (const { target, addedNodes } of changes)
    if (target.id === "notices") noticed.push(...[...addedNodes].map((notice) => notice.textContent));
}).observe(document, { childList: true, subtree: true });"""


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def choose(page, key, text):
    """Open a dialog with a key, type, and take the first choice."""
    press(page, key)
    page.locator("dialog input").fill(text)
    press(page, "Enter")


def saved(page, text):
    page.wait_for_function("(text) => noticed.splice(0).some((notice) => notice.includes(text))", arg=text)
    page.locator(".status.good").wait_for()


def opened(page, title):
    page.get_by_role("heading", name=title, exact=True).wait_for()


def picture(page):
    """The green of the first camera, once it stands still."""
    page.wait_for_function(_STILL)
    width, height = page.locator("video").first.evaluate("(video) => [video.videoWidth, video.videoHeight]")
    green = page.locator("video").first.evaluate(f"(video) => ({_PIXELS})(video, {width}, {height})")
    return np.reshape(green, (height, width))


def number_in(green):
    """Of a frame from `support.numbered`."""
    return int((green[len(green) // 2, 2::4] > 128) @ (1 << np.arange(16)))


def note_frames(page):
    """From now on, keep every frame that the first camera presents. Call the result for their numbers."""
    page.locator("video").first.evaluate(
        f"""(video) => {{
          window.presented = [];
          const note = () => (presented.push(({_PIXELS})(video, 64, 1)), video.requestVideoFrameCallback(note));
          video.requestVideoFrameCallback(note);
        }}"""
    )
    return lambda: [number_in(np.array([row])) for row in page.evaluate("presented")]


def play_to_the_end(page):
    press(page, "Space")
    page.wait_for_function(
        r"() => /^(\S+) \/ \1 s$/.test(document.querySelector('.transport .time').textContent)"
        " && document.querySelector('[aria-label=Play]')"
    )


def frame_shown(page):
    return int(page.locator(".transport .frame").inner_text().split()[1])


def point_at(page, time_s, duration_s, lane=".ruler"):
    box = page.locator(lane).last.bounding_box()
    return box["x"] + box["width"] * time_s / duration_s, box["y"] + box["height"] / 2


def numbers(store, where):
    return [row["source_index"] for row in regrasp.list_episodes(where, store=store)]


def intercept(page, pattern, handle, times=None):
    """`page.route` returns before an open page obeys it, and a few requests in a hundred would get through."""
    page.route(pattern, handle, times=times)
    if page.url != "about:blank":
        page.route("**/probe", lambda route: route.fulfill(status=204))
        page.evaluate("async () => { while ((await fetch('/probe')).status !== 204); }")


def hold(page, pattern):
    """Holds requests back until the result is called."""
    held, is_open = [], []
    intercept(page, pattern, lambda route: route.continue_() if is_open else held.append(route))

    def release():
        is_open.append(True)
        for route in held:
            route.continue_()

    return release
