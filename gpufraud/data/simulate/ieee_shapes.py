"""The rough shape of the IEEE-CIS columns, by family and block."""

from typing import NamedTuple


def _numbers(spans: str) -> tuple[int, ...]:
    """Expand "1-3 7" to (1, 2, 3, 7)."""
    bounds = (span.split("-") for span in spans.split())
    return tuple(n for bound in bounds for n in range(int(bound[0]), int(bound[-1]) + 1))


class Block(NamedTuple):
    """Columns that are missing together and move together."""

    numbers: tuple[int, ...]
    scope: str  # the payments that can have them: all, retail, online or digital
    filled: float  # the share of those payments that do
    signal: float  # the correlation of the block with how suspicious a payment looks


# Retail is product W, online is every other product, and digital is R, H and S.
V_BLOCKS = (
    Block(_numbers("1-11"), "retail", 0.66, 0.0),
    Block(_numbers("12-34"), "all", 0.86, 0.2),
    Block(_numbers("35-52"), "all", 0.71, 0.6),
    Block(_numbers("53-74"), "all", 0.86, 0.0),
    Block(_numbers("75-94"), "all", 0.85, 0.4),
    Block(_numbers("95-137 279-280 284-287 290-295 297-299 302-312 316-321"), "all", 1.0, 0.5),
    Block(_numbers("138-142 146-149 153-158 161-163"), "digital", 0.95, 0.3),
    Block(_numbers("143-145 150-152 159-160 164-166"), "digital", 0.96, 0.0),
    Block(
        _numbers("167-168 172-173 176-179 181-183 186-187 190-193 196 199 202-207 211-216"),
        "online",
        0.95,
        0.3,
    ),
    Block(
        _numbers("169-171 174-175 180 184-185 188-189 194-195 197-198 200-201 208-210"),
        "online",
        0.96,
        0.6,
    ),
    Block(
        _numbers("217-219 223-226 228-233 235-237 240-244 246-249 252-254 257-258 260-269 273-278"),
        "online",
        0.89,
        0.7,
    ),
    Block(_numbers("220-222 227 234 238-239 245 250-251 255-256 259 270-272"), "online", 0.97, 0.0),
    Block(_numbers("281-283 288-289 296 300-301 313-315"), "all", 0.998, 0.0),
    Block(_numbers("322-339"), "digital", 0.99, 0.0),
)
V_MONEY = _numbers("126-137 159-166 202-216 263-278 306-321 331-339")
V_NEARLY_CONSTANT = _numbers("1 14 27-28 41 65 68 88-89 107-122 240-241 305")
V_FROM_ONE = _numbers(
    "1-9 14 19-20 23-26 37-38 41 44-47 55-56 61-62 65-67 77-78 82-83 86-88 107-125 148-158 170-171 "
    "176 186-201 221-222 228-230 240-262 290-292 305"
)
V_DRIFTING = (282, 283)  # these rise over time
V_REVERSING = 281  # high on early fraud, low on late fraud

# Collinear groups of C columns: numbers, the share above the floor, growth, floor, signal.
C_GROUPS = (
    ((1, 2, 6, 11, 14), 0.45, 1.25, 1, 0.7),
    ((4, 8, 10), 0.25, 0.8, 0, 0.6),
    ((7, 12), 0.14, 0.7, 0, 0.5),
    ((5, 9), 0.45, 1.2, 0, -0.4),
    ((13,), 0.65, 1.4, 1, 0.0),
    ((3,), 0.004, 0.6, 0, 0.0),
)

# D columns that count days since a fixed date of the cardholder: scope and filled share.
D_SINCE_DATE = {
    4: ("all", 0.71),
    6: ("online", 0.6),
    10: ("all", 0.87),
    11: ("retail", 0.66),
    12: ("online", 0.55),
    13: ("online", 0.5),
    14: ("online", 0.5),
    15: ("all", 0.85),
}

# True-or-false M columns, found on retail payments: filled share and true share.
M_FLAGS = {
    1: (0.69, 1.0),
    2: (0.69, 0.89),
    3: (0.69, 0.79),
    5: (0.57, 0.47),
    6: (0.9, 0.47),
    7: (0.54, 0.13),
    8: (0.54, 0.35),
    9: (0.54, 0.81),
}

PRODUCTS = ("W", "C", "R", "H", "S")
NETWORKS = ("visa", "mastercard", "american express", "discover")
CARD_TYPES = ("debit", "credit", "debit or credit", "charge card")

# Text values are listed from the most common down.
_EMAIL_DOMAINS = (
    "gmail.com yahoo.com hotmail.com anonymous.com aol.com comcast.net icloud.com outlook.com "
    "msn.com att.net live.com sbcglobal.net verizon.net ymail.com bellsouth.net yahoo.com.mx "
    "me.com cox.net optonline.net charter.net live.com.mx rocketmail.com mail.com earthlink.net "
    "gmail outlook.es mac.com juno.com aim.com hotmail.es roadrunner.com hotmail.fr frontier.com "
    "web.de prodigy.net.mx yahoo.fr yahoo.es gmx.de hotmail.co.uk protonmail.com yahoo.co.jp"
)
EMAIL_DOMAINS = _EMAIL_DOMAINS.split()

# Identity measurements, zero on most rows: filled share, non-zero share, sign, signal.
ID_MEASURES = {
    1: (1.0, 0.85, -1, 0.5),
    3: (0.45, 0.04, 1, 0.2),
    4: (0.45, 0.01, -1, 0.0),
    5: (0.95, 0.32, 1, 0.0),
    6: (0.95, 0.33, -1, 0.3),
    7: (0.04, 0.95, 1, 0.0),
    8: (0.04, 0.95, -1, 0.0),
    9: (0.51, 0.06, 1, 0.2),
    10: (0.51, 0.03, -1, 0.0),
}

# Identity codes: filled share, lowest code, distinct codes, flatness (see `draws.ranks`).
ID_CODES = {
    13: (0.87, 10, 55, 0.05),
    17: (0.97, 100, 130, 0.005),
    18: (0.31, 10, 20, 0.05),
    19: (0.97, 100, 570, 0.7),
    20: (0.97, 100, 560, 0.5),
    21: (0.04, 100, 750, 0.005),
    22: (0.04, 10, 35, 1e-9),
    24: (0.03, 11, 16, 0.03),
    25: (0.04, 100, 450, 0.005),
    26: (0.04, 100, 117, 1.0),
}

# Identity columns with a few values: filled share, and the weight of each value.
ID_WORDS: dict[int, tuple[float, dict[str, float]]] = {
    12: (1.0, {"NotFound": 87, "Found": 13}),
    15: (0.98, {"Found": 47, "New": 44, "Unknown": 9}),
    16: (0.9, {"Found": 50, "NotFound": 50}),
    23: (0.04, {"IP_PROXY:TRANSPARENT": 67, "IP_PROXY:ANONYMOUS": 21, "IP_PROXY:HIDDEN": 12}),
    27: (0.04, {"Found": 99.7, "NotFound": 0.3}),
    28: (0.98, {"Found": 53, "New": 47}),
    29: (0.98, {"Found": 52, "NotFound": 48}),
    34: (0.55, {"match_status:2": 76, "match_status:1": 23, "match_status:0": 1}),
    35: (0.98, {"T": 56, "F": 44}),
    36: (0.98, {"F": 95, "T": 5}),
    37: (0.98, {"T": 78, "F": 22}),
    38: (0.98, {"T": 50, "F": 50}),
}
UTC_OFFSETS = (-300, -360, -480, -420, -600, 60, 0, -240, -180, 120, 480, -660, 720)


class Platform(NamedTuple):
    """Device fields that belong together, as "|"-separated values."""

    share: float
    device_type: str
    devices: str
    systems: str
    browsers: str  # "{}" stands for the Chrome release of the day
    screens: str


PLATFORMS = (
    Platform(
        0.48,
        "desktop",
        "Windows|Trident/7.0|rv:11.0|rv:57.0|rv:58.0",
        "Windows 10|Windows 7|Windows 8.1|Windows Vista|Linux",
        "chrome {}.0|ie 11.0 for desktop|edge 16.0|firefox 57.0|chrome generic|opera 49.0",
        "1920x1080|1366x768|1600x900|1280x1024|2560x1440|1280x720",
    ),
    Platform(
        0.12,
        "desktop",
        "MacOS",
        "Mac OS X 10_12_6|Mac OS X 10_11_6|Mac OS X 10_13_2|Mac OS X 10.12|Mac",
        "safari generic|chrome {}.0|safari 11.0|firefox 57.0",
        "1440x900|1280x800|2560x1600|2880x1800",
    ),
    Platform(
        0.18,
        "mobile",
        "iOS Device",
        "iOS 11.2.1|iOS 11.1.2|iOS 11.2.5|iOS 10.3.3|iOS 11.3.0|iOS",
        "mobile safari 11.0|mobile safari generic|mobile safari 10.0|chrome {}.0 for ios",
        "1334x750|2208x1242|2048x1536|2436x1125|1136x640",
    ),
    Platform(
        0.22,
        "mobile",
        "SM-J700M Build/MMB29K|SM-G610M Build/MMB29K|SM-G955U Build/NRD90M|"
        "Moto G (4) Build/NPJ25.93-14.7|ALE-L23 Build/HuaweiALE-L23|LG-M700 Build/NMF26X|"
        "SAMSUNG SM-G950U Build/NRD90M|HUAWEI VNS-L23 Build/HUAWEIVNS-L23|SAMSUNG|"
        "Moto E (4) Plus Build/NMA26.42-69|Pixel Build/OPM1.171019.011|Redmi 4X Build/N2G47H",
        "Android 7.0|Android 6.0.1|Android 7.1.1|Android 8.0.0|Android 5.1.1|Android",
        "chrome {}.0 for android|samsung browser 6.2|chrome generic|android webview 4.0",
        "1920x1080|2220x1080|1280x720|2560x1440",
    ),
)
