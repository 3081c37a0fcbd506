// Uses the console of a daemon on loopback as an operator would: node console.js WALK URL [TOKEN... | VIEW...]

const assert = require("node:assert/strict");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

const [walk, origin, ...rest] = process.argv.slice(2);
const tokens = walk === "tokens" ? rest : [];
const VIEWS = [
  "/", "/power", "/power?feed=liquid-a", "/cooling", "/floor", "/floor?rack=r03", "/floor?node=n17", "/jobs", "/findings",
  "/recommendations", "/audit", "/policies", "/policy?name=pds&entity=liquid-a", "/health", "/history?signal=r03.gpu_temp",
];

async function assertAccessible(page) {
  await page.evaluate(axe.source);
  const { violations, passes } = await page.evaluate("axe.run()");
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  assert.ok(passes.length > 0);
  assert.deepEqual(serious.map(({ id, nodes }) => `${page.url()} ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
}

const panel = (page, name) => page.locator("section.panel", { has: page.getByRole("heading", { name, exact: true }) });

/** By keyboard alone. */
async function order(page, button, fields) {
  await button.press("Enter");
  for (const [label, text] of Object.entries({ "Your name": "night shift", ...fields })) {
    await page.getByLabel(label).fill(text);
  }
  await assertAccessible(page);
  await page.keyboard.press("Enter");
}

async function demo(page, problems) {
  const button = (name) => page.getByRole("button", { name, exact: true });
  await page.goto(origin);
  await page.getByText("Acting on approval").waitFor();
  await panel(page, "The GPU funnel").locator("svg").waitFor();
  assert.match(await page.locator(".tile", { hasText: "PSCI" }).innerText(), /\d%/);
  await assertAccessible(page);

  await panel(page, "The best next actions").locator('a[href*="PDS"]').click();
  await page.getByRole("link", { name: "PDS on liquid-a" }).click();
  await panel(page, "Evidence").locator("svg").first().waitFor();
  assert.match(await panel(page, "The lines that raised it").innerText(), /"PDS"[^]*raises the finding/);
  await assertAccessible(page);
  await order(page, button("Acknowledge"), { Note: "<b>seen</b>" });
  await page.locator("dd", { hasText: "<b>seen</b>" }).waitFor();

  assert.match(await panel(page, "Recommended").innerText(), /\d{2,} GPUs/);
  await order(page, button("Approve").first(), { Note: "there is room" });
  await page.getByRole("status").getByText(/approved/i).waitFor();
  await page.keyboard.press("8");
  await page.locator("tr", { hasText: "there is room" }).filter({ hasText: "night shift" }).first().waitFor();
  await page.locator("tr", { hasText: "approved by night shift" }).filter({ hasText: "420 W →" }).first().waitFor();
  await assertAccessible(page);
  await page.keyboard.press("1");
  await page.getByText("Recovered for computing").waitFor();

  for (const [theme, unit, otherUnit] of [["light", "C", "°F"], ["dark", "F", "°C"]]) {
    await page.goto(`${origin}/cooling?theme=${theme}&unit=${unit}`);
    assert.match(await page.locator("main").innerText(), RegExp(`\\d °${unit}`));
    for (const view of VIEWS) {
      assert.equal((await page.goto(origin + view)).status(), 200, view);
      assert.equal(await page.locator("html").getAttribute("data-theme"), theme);
      assert.doesNotMatch(await page.locator("main").innerText(), RegExp(`NaN|\\d ${otherUnit}`), view);
      await assertAccessible(page);
    }
  }

  await order(page, button("Stop all"), {});
  await page.getByText("Stopped by night shift").first().waitFor();
  assert.deepEqual(problems, []);

  await page.context().setOffline(true);
  await page.getByText("No connection to unstrand").waitFor();
  await page.context().setOffline(false);
  await page.getByText("No connection to unstrand").waitFor({ state: "hidden" });
}

async function withTokens(page) {
  await page.goto(origin);
  await order(page, page.getByRole("button", { name: "Stop all" }), { Token: tokens[0] });
  await page.getByRole("alert").getByText("needs the role `operate`").waitFor();
  await page.getByLabel("Token").fill(tokens[1]);
  await page.keyboard.press("Enter");
  await page.getByText("Stopped by night shift (token operate-team)").first().waitFor();
}

/** Gives an order as another operator would. */
async function fromElsewhere(page, verb, body) {
  const response = await page.request.post(`${origin}/api/v1/${verb}`, { data: { by: "day shift", ...body } });
  assert.equal(response.status(), 200, await response.text());
}

/** Opens an order's dialog, lets `meanwhile` happen, and confirms. */
async function slowOrder(page, name, meanwhile) {
  await page.getByRole("button", { name, exact: true }).first().click();
  await page.getByLabel("Your name").fill("night shift");
  await meanwhile();
  await page.keyboard.press("Enter");
}

async function orders(page) {
  const api = async (route) => (await page.request.get(`${origin}/api/v1/${route}`)).json();
  const assertRefused = async (words) => {
    await page.getByRole("alert").getByText(`it would undo a newer order, ${words} by day shift`).waitFor();
    await page.getByRole("button", { name: "Cancel" }).click();
  };

  await page.goto(`${origin}/recommendations`);
  await slowOrder(page, "Approve", () => fromElsewhere(page, "reject", { ids: ["r03"] }));
  await assertRefused("the rejection");

  for (const entity of ["r01", "pdu-1a"]) {
    await page.goto(`${origin}/audit?entity=${entity}`);
    await page.locator("tr", { hasText: "n01/gpu0" }).filter({ hasText: "420 W → 500 W" }).first().waitFor();
  }
  await page.goto(`${origin}/audit?entity=r001`);
  await page.getByText("did you mean `r01`?").waitFor();

  const ids = (await api("findings")).findings.map(({ id }) => id);
  await page.goto(`${origin}/finding?id=${ids[0]}`);
  await slowOrder(page, "Acknowledge", () => fromElsewhere(page, "silence", { ids, for: "1h" }));
  await assertRefused("the silence");
  await fromElsewhere(page, "reopen", { ids });
  await page.reload();
  await order(page, page.getByRole("button", { name: "Acknowledge" }), {});
  await page.getByText("Acknowledged by night shift").first().waitFor();
  await order(page, page.getByRole("button", { name: "Silence" }), { "For how long": "5s" });
  await page.getByText("Silenced by night shift").first().waitFor();
  await page.getByText("Acknowledged by night shift").first().waitFor();

  await slowOrder(page, "Stop all", () => fromElsewhere(page, "hold", { entity: "r04", for: "1h" }));
  await page.getByText("Stopped by night shift").first().waitFor();
  await slowOrder(page, "Resume", () => fromElsewhere(page, "resume").then(() => fromElsewhere(page, "stop")));
  await assertRefused("the stop");
  assert.equal((await api("control")).mode, "stopped");
}

async function hung(page) {
  await page.goto(`${origin}/recommendations`);
  await order(page, page.getByRole("button", { name: "Stop all" }), {});
  await page.getByRole("status").getByText("NOT SAFE YET: cdu.supply_setpoint").waitFor();
  await page.locator("#alerts").getByText("has not confirmed the safe value").waitFor();
  assert.doesNotMatch(await page.locator("main").innerText(), /Raise the supply/);
  await page.goto(`${origin}/audit`);
  // The stop orders the write, unless the readings went stale first and the setpoint is already falling back.
  await page.locator("tr", { hasText: "sets at once" }).filter({ hasText: /29(\.0)? °C → 20(\.0)? °C/ }).first().waitFor();
}

async function recovered(page) {
  await page.goto(origin);
  await page.getByText("Stopped by night shift").first().waitFor();
  await page.locator("#alerts .banner").first().waitFor({ state: "detached", timeout: 30_000 });
}

async function wobble(page) {
  await page.goto(`${origin}/recommendations`);
  await slowOrder(page, "Approve", async () => {
    const seen = await page.locator("[data-ids]").getAttribute("data-ids");
    await page.locator(`[data-ids]:not([data-ids="${seen}"])`).waitFor();
  });
  await page.getByRole("status").getByText("Approved 1").waitFor();
  await page.goto(`${origin}/audit`);
  await page.locator("tr", { hasText: "the device" }).filter({ hasText: "read back" }).first().waitFor();
  await slowOrder(page, "Stop all", () => page.getByText("A value that is already safer").waitFor());
  await page.getByText("Stopped by night shift").first().waitFor();
}

async function brokenPolicy(page) {
  await page.goto(`${origin}/policies`);
  await page.locator("#alerts").getByText("its last good version goes on running").waitFor();
  await page.locator("tr", { hasText: "its file is refused" }).locator("code").waitFor();
}

/** The median and the slowest of five, up to the first frame after the charts are drawn. */
async function opening(view, tab) {
  const times = [];
  while (times.length < 5) {
    const page = await tab();
    assert.equal((await page.goto(origin + view)).status(), 200);
    times.push(await page.evaluate("new Promise((end) => requestAnimationFrame(() => setTimeout(() => end(performance.now()))))"));
  }
  times.sort((a, b) => a - b);
  return `${times[2].toFixed()}, ${times[4].toFixed()}`;
}

async function time(page) {
  let fresh;
  const newProfile = async () => (await fresh?.close(), (fresh = await page.context().browser().newPage()));
  await page.goto(origin);
  for (const view of rest) {
    const cached = await opening(view, () => page);
    console.log(`| \`${view.split("=")[0]}\` | ${cached} | ${await opening(view, newProfile)} |`);
    await fresh.close();
  }
}

async function main() {
  // Chromium will not start as root with its sandbox.
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", chromiumSandbox: process.getuid() !== 0 });
  try {
    const page = await browser.newPage({ httpCredentials: tokens[0] && { username: "any", password: tokens[0] } });
    const problems = [];
    page.setDefaultTimeout(90_000);
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("request", (request) => request.url().startsWith(origin) || problems.push(`asked for ${request.url()}`));
    await { demo, time, tokens: withTokens, orders, hung, recovered, wobble, brokenPolicy }[walk](page, problems);
    console.log("passed");
  } finally {
    await browser.close();
  }
}

main();
