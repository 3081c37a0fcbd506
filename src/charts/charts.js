/** The keys of an option that are in pixels, and so grow with a wall display. */
const LENGTHS = ["top", "right", "bottom", "left", "width", "barMaxWidth", "itemWidth", "itemHeight", "nameGap"];

/** @type {Map<Element, { chart: Chart, drawn: string, observer: ResizeObserver }>} */
const charts = new Map();

/** Draws each chart from the option that its element carries, and anew where that or the colours have changed. */
function drawCharts() {
  // ECharts mixes colours itself, so it must be given their values.
  const probe = document.body.appendChild(document.createElement("span"));
  const colour = (/** @type {string} */ name) => ((probe.style.color = name), getComputedStyle(probe).color);
  const [text, line, back] = ["text", "pale", "back"].map((name) => colour(`var(--chart-${name})`));
  probe.style.fontSize = "calc(12 * var(--chart-pixel))";
  const fontSize = parseFloat(getComputedStyle(probe).fontSize);
  const pixel = fontSize / 12;
  const textStyle = { color: text, fontSize };
  const rule = { lineStyle: { color: line } };
  const axisLabel = { ...textStyle, margin: 8 * pixel };
  const axis = { axisLabel, nameGap: 15 * pixel, nameTextStyle: textStyle, axisLine: rule, axisTick: rule, splitLine: rule };
  const theme = {
    categoryAxis: axis,
    valueAxis: axis,
    timeAxis: axis,
    legend: { textStyle, itemWidth: 25 * pixel, itemHeight: 14 * pixel, itemGap: 8 * pixel },
    line: { lineStyle: { width: 2 * pixel } },
    scatter: { symbolSize: 10 * pixel },
    bar: { label: textStyle },
    tooltip: { backgroundColor: back, borderColor: line, textStyle },
  };
  const resolve = (/** @type {string} */ key, /** @type {unknown} */ value) => {
    if (typeof value === "number" && LENGTHS.includes(key)) {
      return value * pixel;
    }
    return typeof value === "string" && /^var\(--chart-[a-z]+\)$/.test(value) ? colour(value) : value;
  };
  for (const [element, { chart, observer }] of charts) {
    if (!element.isConnected) {
      observer.disconnect();
      chart.dispose();
      charts.delete(element);
    }
  }
  for (const element of document.querySelectorAll("div.chart")) {
    const option = element.getAttribute("data-option") ?? "{}";
    let known = charts.get(element);
    if (!known) {
      const chart = echarts.init(element, theme, { renderer: "svg" });
      known = { chart, drawn: "", observer: new ResizeObserver(() => chart.resize()) };
      known.observer.observe(element);
      charts.set(element, known);
    }
    if (known.drawn !== `${text}${fontSize}${option}`) {
      known.drawn = `${text}${fontSize}${option}`;
      known.chart.setTheme(theme);
      known.chart.setOption(JSON.parse(option, resolve), true);
    }
  }
  probe.remove();
}

drawCharts();
