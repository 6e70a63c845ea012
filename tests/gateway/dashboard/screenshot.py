"""Takes the README's picture: the leaderboard of a made-up fleet, on simulated votes.

Given a folder, it instead takes every page of the showcase into it, at desktop and phone size, light and dark.
"""

import argparse
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from random import Random

from tests.browser import chromium
from tests.gateway.dashboard.showcase import STATES, showcase
from tests.gateway.dashboard.stage import Stage, entry_of

PICTURE = Path(__file__).parents[3] / "docs/images/dashboard.png"
SETTINGS = """\
name: storytellers
kubernetes:
  gpus: [{name: NVIDIA L4, price_per_hour: 0.7}, {name: NVIDIA L40S, price_per_hour: 1.9}]
"""
# By id: billions of parameters, the GPUs, the true strength in points, and how often it fights.
FLEET = {
    "bard-70b_v2": (70, {"NVIDIA L40S": 2}, 75, 5),
    "muse-24b_v3": (24, {"NVIDIA L40S": 1}, 55, 9),
    "scribe-12b_v7": (12, {"NVIDIA L4": 2}, 10, 7),
    "muse-24b_v4": (24, {"NVIDIA L40S": 1}, 30, 0.6),
    "quill-8b_v1": (8, {"NVIDIA L4": 1}, -25, 6),
    "pebble-3b_v5": (3, {"NVIDIA L4": 1}, -110, 4),
}
SIZES = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 740}}
PAGES = {"fleet": "", "leaderboard": "/leaderboard", "battle": "/battle"}
PAGES |= {f"submission-{state}": f"/submissions/{id}" for state, id in STATES.items()}
MAX_HEIGHT = 3000


def votes(random):
    for _ in range(9000):
        one, other = random.choices(list(FLEET), [share for *_, share in FLEET.values()], k=2)
        if one != other:
            won = random.random() < 1 / (1 + 10 ** ((FLEET[other][2] - FLEET[one][2]) / 400))
            yield (one, other) if won else (other, one)


def take_all(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, showcase(Path(scratch)) as front, chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", lambda error: print(f"{page.url}: {error.stack}"))
        for name in names:
            page.goto(f"{front.url}/dashboard{PAGES[name]}")
            page.get_by_text("Live", exact=True).wait_for()
            page.wait_for_function("() => !/Loading…|checking|being checked/.test(document.body.innerText)")
            if name == "battle":
                page.get_by_label("Your message").fill("Tell me a story.")
                page.keyboard.press("Enter")
                page.get_by_role("button", name="A is better").wait_for()
            for size, scheme in product(SIZES, ("light", "dark")):
                page.set_viewport_size(SIZES[size])
                page.emulate_media(color_scheme=scheme)
                width = page.evaluate("document.documentElement.scrollWidth")
                if width > SIZES[size]["width"]:
                    print(f"{name} overflows at {size} size: {width} px")
                clip = {"x": 0, "y": 0, "width": width, "height": MAX_HEIGHT}
                page.screenshot(path=folder / f"{name}-{size}-{scheme}.png", full_page=True, clip=clip)


def take_for_readme():
    with tempfile.TemporaryDirectory() as scratch:
        stage = Stage(Path(scratch), SETTINGS)
        stage.submit(*FLEET)
        stage.record(*(entry_of(id, gpus=row[1], model_num_parameters=row[0] * 10**9) for id, row in FLEET.items()))
        stage.vote(Counter(votes(Random(0))))
        with stage.gateway() as front, chromium() as browser:
            page = browser.new_page(viewport={"width": 1200, "height": 600})
            page.goto(f"{front.url}/dashboard/leaderboard")
            page.wait_for_selector("figure.chart")
            page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", choices=PAGES, default=list(PAGES))
    arguments = parser.parse_args()
    take_all(arguments.folder, arguments.only) if arguments.folder else take_for_readme()
