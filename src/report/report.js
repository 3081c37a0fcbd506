// Draws each chart from the option that its element carries.
for (const element of document.querySelectorAll("div.chart")) {
  const chart = echarts.init(element, null, { renderer: "svg" });
  chart.setOption(JSON.parse(element.getAttribute("data-option") ?? "{}"));
  new ResizeObserver(() => chart.resize()).observe(element);
}
