"""The IEEE-CIS identity columns: network measurements, codes and device text."""

import numpy as np
import pyarrow as pa

from gpufraud.data.simulate import ieee_shapes as shapes
from gpufraud.data.simulate.arrays import number_array, text_array
from gpufraud.data.simulate.draws import Noise, choose, counts, ranks

FIRST_CHROME, CHROME_RELEASES, DAYS_PER_RELEASE = 62, 10, 42


def identity_columns(
    rng: np.random.Generator, holder: np.ndarray, day: np.ndarray, suspicion: np.ndarray
) -> dict[str, pa.Array]:
    """`id_01` to `id_38`, `DeviceType` and `DeviceInfo` for the given payments."""
    rows = len(holder)
    noise = Noise(rng, rows)
    owners, owner = np.unique(holder, return_inverse=True)
    # Columns with the same filled share are missing together, as they are in the real files.
    richness = rng.random(rows)

    ids: dict[int, pa.Array] = {}
    for number, (filled, active_share, sign, signal) in shapes.ID_MEASURES.items():
        size = counts(noise.blend(suspicion, signal), active_share, growth=0.8)
        step = 5 if number == 1 else 1
        ids[number] = number_array(sign * np.minimum(size * step, 100), richness < filled)
    for number, (filled, lowest, distinct, flatness) in shapes.ID_CODES.items():
        codes = (lowest + rng.permutation(distinct)).astype(np.int16)
        rank = ranks(rng, distinct, len(owners), flatness)[owner]
        ids[number] = number_array(codes[rank], richness < filled)
    for number, (filled, weights) in shapes.ID_WORDS.items():
        word = choose(rng, list(weights.values()), rows)
        ids[number] = text_array(word, list(weights), richness < filled)

    usual, detailed = richness < 0.98, richness < 0.55
    ids[2] = number_array((1 + rng.exponential(180_000, rows) % 999_000).astype(np.int32), usual)
    match_percent = np.where(rng.random(rows) < 0.94, 100, rng.uniform(90, 100, rows).round(2))
    ids[11] = number_array(match_percent.astype(np.float32), usual)
    zone = ranks(rng, len(shapes.UTC_OFFSETS), len(owners), flatness=0.1)[owner]
    ids[14] = number_array(np.array(shapes.UTC_OFFSETS, np.int16)[zone], detailed)

    shares = [platform.share for platform in shapes.PLATFORMS]
    platform = choose(rng, shares, len(owners))
    colour_depth = np.where(platform < 2, 24, 32).astype(np.int16)
    ids[32] = number_array(colour_depth[owner], detailed)

    def device_text(field: str, present: np.ndarray) -> pa.Array:
        code, words = _platform_values(rng, platform, field)
        return text_array(code[owner], words, present)

    ids[30] = device_text("systems", detailed)
    ids[33] = device_text("screens", richness < 0.51)
    browser, templates = _platform_values(rng, platform, "browsers")
    ids[31] = text_array(*_dated_browsers(browser[owner], templates, day), usual)
    return {f"id_{number:02}": ids[number] for number in sorted(ids)} | {
        "DeviceType": device_text("device_type", usual),
        "DeviceInfo": device_text("devices", richness < 0.82),
    }


def _platform_values(
    rng: np.random.Generator, platform: np.ndarray, field: str
) -> tuple[np.ndarray, list[str]]:
    """For each device, a value of `field` that suits its platform: codes, and their words."""
    options = [getattr(each, field).split("|") for each in shapes.PLATFORMS]
    words = sorted({word for values in options for word in values})
    code = np.empty(len(platform), np.int64)
    for index, values in enumerate(options):
        members = np.flatnonzero(platform == index)
        rank = ranks(rng, len(values), len(members), flatness=0.3)
        code[members] = np.searchsorted(words, values)[rank]
    return code, words


def _dated_browsers(
    browser: np.ndarray, templates: list[str], day: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Move Chrome on a release every six weeks, so later rows hold values never seen before."""
    releases = range(FIRST_CHROME, FIRST_CHROME + CHROME_RELEASES)
    names = [template.format(release) for template in templates for release in releases]
    words, code = np.unique(names, return_inverse=True)
    release = np.minimum(day // DAYS_PER_RELEASE, CHROME_RELEASES - 1)
    return code[browser * CHROME_RELEASES + release], words.tolist()
