// What charts.js uses of ECharts, for the type checker.
interface Chart {
  setOption(option: object, replaces: boolean): void;
  setTheme(theme: object): void;
  resize(): void;
  dispose(): void;
}
declare const echarts: { init(element: Element, theme: object, options: { renderer: "svg" }): Chart };
