/** @type {Map<Element, { chart: Chart, drawn: string, observer: ResizeObserver }>} */
const charts = new Map();

/** Draws each chart from the option that its element carries, and anew where that or the colours have changed. */
function drawCharts() {
  // ECharts mixes colours itself, so it must be given their values.
  const probe = document.body.appendChild(document.createElement("span"));
  const colour = (/** @type {string} */ name) => ((probe.style.color = name), getComputedStyle(probe).color);
  const [text, line, back] = ["text", "pale", "back"].map((name) => colour(`var(--chart-${name})`));
  const fontSize = Math.round(parseFloat(getComputedStyle(document.body).fontSize) * 0.86);
  const textStyle = { color: text, fontSize };
  const rule = { lineStyle: { color: line } };
  const axis = { axisLabel: textStyle, nameTextStyle: textStyle, axisLine: rule, axisTick: rule, splitLine: rule };
  const theme = {
    categoryAxis: axis,
    valueAxis: axis,
    timeAxis: axis,
    legend: { textStyle },
    bar: { label: textStyle },
    tooltip: { backgroundColor: back, borderColor: line, textStyle },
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
      const isColour = (/** @type {unknown} */ value) => /^var\(--chart-[a-z]+\)$/.test(String(value)) && typeof value === "string";
      known.chart.setTheme(theme);
      known.chart.setOption(JSON.parse(option, (_, value) => (isColour(value) ? colour(value) : value)), true);
    }
  }
  probe.remove();
}

drawCharts();
