Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, locale: "en-US" });
Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 12, filter: (item) => item.text });
Chart.defaults.font.family = "system-ui, sans-serif";

// Chart.js gives names half the width at most and cuts off their starts, so long ones are wrapped.
function wrappedName(place) {
  const name = String(this.getLabelForValue(place));
  const most = Math.floor(this.chart.width / 14);
  if (name.length <= most) return name;
  const afterWord = name.lastIndexOf("_", most - 1) + 1;
  const cut = afterWord && name.length - afterWord <= most ? afterWord : most;
  const rest = name.slice(cut);
  return [name.slice(0, cut), rest.length > most ? `…${rest.slice(1 - most)}` : rest];
}

for (const canvas of document.querySelectorAll("canvas")) {
  const config = JSON.parse(canvas.dataset.chart);
  const { scales, indexAxis } = config.options;
  const names = scales.names ?? (indexAxis === "y" && scales.y);
  if (names) names.ticks.callback = wrappedName;
  new Chart(canvas, config);
}

function connectThreshold(control) {
  const steps = JSON.parse(control.dataset.steps);
  const slider = control.querySelector("input");
  const chart = Chart.getChart(control.nextElementSibling.querySelector("canvas"));
  const count = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 1 });
  const share = (value) => (Number.isFinite(value) ? `${(100 * value).toFixed(1)}%` : "none");

  function show(step) {
    slider.value = step;
    const [flagged, caught] = [steps.flagged[step], steps.caught[step]];
    const texts = {
      threshold: Number(steps.threshold[step].toPrecision(4)),
      daily: count((flagged - steps.declined) / steps.days),
      precision: share((caught - steps.declined_frauds) / (flagged - steps.declined)),
      recall: share(caught / steps.frauds),
      money: share(steps.money[step]),
      caught: count(caught),
      missed: count(steps.frauds - caught),
      bothered: count(flagged - caught),
      passed: count(steps.rows - steps.frauds - flagged + caught),
    };
    for (const place of control.querySelectorAll("[data-shows]")) {
      place.textContent = texts[place.dataset.shows];
    }
    const [curve, marker] = chart.data.datasets;
    marker.data = [curve.data[step]];
    chart.update();
  }

  slider.max = steps.threshold.length - 1;
  slider.addEventListener("input", () => show(slider.valueAsNumber));
  control.querySelector("button").addEventListener("click", () => show(steps.own));
  show(steps.own);
}

document.querySelectorAll("#threshold").forEach(connectThreshold);
