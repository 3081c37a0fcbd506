// What report.js uses of ECharts, for the type checker.
declare const echarts: {
  init(element: Element, theme: null, options: { renderer: "svg" }): { setOption(option: object): void; resize(): void };
};
