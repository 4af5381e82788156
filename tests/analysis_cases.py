"""Small simulated payments, with something planted for each finding."""

import functools

import numpy as np
from serving_kit import CARD, LABEL, days

MARKUP = "<img src=x onerror=alert(1)></script>'\"{{7*7}}"
SHOP_VALUES = ["<script>alert(2)</script>", "=1+1", "kiosk"]
CARD_PREFIX = "41111111"
ROLES = {"entity": [CARD, "TERMINAL_ID"], "label_delay": "7d", "labels_as_of": "final"}


@functools.cache
def payments():
    frame, random = days(0, 50).drop(columns="REGION"), np.random.default_rng(0)
    size, fraud = len(frame), frame[LABEL].to_numpy()
    gaps = np.where(random.random(size) < 0.3, np.nan, 0)
    planted = {
        CARD: CARD_PREFIX + frame[CARD].astype(str).str.zfill(8),
        MARKUP: random.normal(size=size) + 1.5 * fraud,
        "shop": random.choice(SHOP_VALUES, size),
        "holder_name": random.choice(["Ada Example", "Bo Example"], size),
        "extra_fee": fraud * 10.0,
        "drifter": random.normal(size=size) + 3 * (np.arange(size) > size / 2),
        "gap_a": random.normal(size=size) + gaps,
        "gap_b": random.normal(size=size) + gaps,
    }
    return frame.assign(**planted)
