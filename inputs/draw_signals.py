"""Draws the data of inputs/smolvlm-signals.yaml: made-up signals, whose meaning no model can know beforehand.

Usage: python inputs/draw_signals.py [FOLDER]
"""

import json
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

QUESTION = "What does this signal mean?"
SIGNALS = {  # the corners, the colour and the meaning
    "disk": (64, (210, 30, 30), "Disk is full."),
    "network": (4, (30, 70, 210), "Network is down."),
    "queue": (3, (30, 160, 60), "Queue is empty."),
}
PICTURES_OF_EACH, SIDE = 20, 256


def draw(rng: random.Random, corners: int, colour: tuple[int, ...]) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), (rng.randint(215, 255),) * 3)
    radius = rng.randint(SIDE // 4, SIDE * 2 // 5)
    x, y = (rng.randint(radius, SIDE - radius) for _ in range(2))
    fill = tuple(level + rng.randint(-25, 25) for level in colour)
    ImageDraw.Draw(picture).regular_polygon((x, y, radius), corners, rotation=rng.randint(-15, 15), fill=fill)
    return picture


def main(folder: Path) -> None:
    rng = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    records = []
    for number in range(PICTURES_OF_EACH):
        for name, (corners, colour, meaning) in SIGNALS.items():
            file = f"{name}-{number}.jpg"
            draw(rng, corners, colour).save(folder / file)
            messages = [dict(role="user", content=f"<image>{QUESTION}"), dict(role="assistant", content=meaning)]
            records.append(json.dumps(dict(messages=messages, images=[file])) + "\n")
    (folder / "train.jsonl").write_text("".join(records))
    for name, (corners, colour, _) in SIGNALS.items():
        draw(rng, corners, colour).save(folder / f"unseen-{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "output/signals"))
