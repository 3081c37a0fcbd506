// Keeps the page up to date, says when it cannot, and posts orders.

const PAUSE_MS = 2000;
const PATIENCE_MS = 6000;

const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const dialog = /** @type {HTMLDialogElement} */ (part("order"));
const form = /** @type {HTMLFormElement} */ (dialog.firstElementChild);
const field = (/** @type {string} */ name) => /** @type {HTMLInputElement | null} */ (form.elements.namedItem(name));

let [asked, shown] = [0, 0];

/** Leaves charts and what is being typed alone. */
function keepsOwnState(/** @type {Node} */ old, /** @type {Node} */ fresh) {
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement) || !old.matches("div.chart, form")) {
    return false;
  }
  if (old.matches("div.chart") && fresh.matches("div.chart")) {
    ["data-option", "aria-label"].forEach((name) => old.setAttribute(name, fresh.getAttribute(name) ?? ""));
    old.style.height = fresh.style.height;
  } else if (!old.matches("form")) {
    old.replaceWith(fresh.cloneNode(true));
  }
  return true;
}

async function refresh() {
  const turn = ++asked;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (!fresh) {
      throw new Error(`it answers ${response.status}`);
    } else if (page.documentElement.dataset.version !== document.documentElement.dataset.version) {
      location.reload();
    } else if (turn > shown) {
      shown = turn;
      Idiomorph.morph(part("live"), fresh, {
        callbacks: { beforeNodeMorphed: (old, fresh) => !keepsOwnState(old, fresh), beforeAttributeUpdated: (name) => name !== "open" },
      });
      document.title = page.title;
      drawCharts();
      part("lost").hidden = true;
    }
  } catch {
    const words = `No connection to unstrand. Every number here is from ${part("clock").textContent}.`;
    if (turn > shown && part("lost").hidden) {
      Object.assign(part("lost"), { hidden: false, textContent: words });
    }
  }
}

async function follow() {
  const started = performance.now();
  if (!document.hidden) {
    await refresh();
  }
  // A page that is slow to draw is asked for less often.
  setTimeout(follow, Math.max(PAUSE_MS, Math.min(4 * (performance.now() - started), 5 * PAUSE_MS)));
}

/** The order is about what the page showed at the click, whatever it shows by the time that it is confirmed. */
function ask(/** @type {HTMLElement} */ button) {
  const { order, question, for: span } = button.dataset;
  const ids = button.closest("[data-ids]")?.getAttribute("data-ids")?.split(" ");
  const seen = Number(part("live").dataset.revision);
  const set = (/** @type {string} */ name, /** @type {object} */ properties) => Object.assign(field(name) ?? {}, properties);
  form.reset();
  set("by", { value: localStorage.getItem("unstrand-name") ?? "" });
  set("token", { value: sessionStorage.getItem("unstrand-token") ?? "" });
  set("for", { value: span ?? "", required: Boolean(span), placeholder: span ? "" : "as long as it lasts" });
  part("span").hidden = span === undefined;
  part("refusal").hidden = true;
  part("question").textContent = question ?? "";
  part("confirm").textContent = button.textContent;
  form.onsubmit = (event) => {
    event.preventDefault();
    post(order ?? "", ids, seen);
  };
  dialog.showModal();
}

async function post(/** @type {string} */ order, /** @type {string[] | undefined} */ ids, /** @type {number} */ seen) {
  const [by, why, span, token] = ["by", "why", "for", "token"].map((name) => field(name)?.value.trim() || undefined);
  localStorage.setItem("unstrand-name", by ?? "");
  part("confirm").toggleAttribute("disabled", true);
  let answer;
  try {
    const response = await fetch(`./api/v1/${order}`, {
      method: "POST",
      // Or a wrong token would bring up the browser's own prompt.
      credentials: token ? "omit" : "same-origin",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify({ by, why, for: span, ids, seen }),
      signal: AbortSignal.timeout(5 * PATIENCE_MS),
    });
    answer = await response.json();
  } catch {
    answer = { error: "No answer came. The audit log shows whether the order was taken." };
  }
  part("confirm").toggleAttribute("disabled", false);
  if (answer.done) {
    sessionStorage.setItem("unstrand-token", token ?? "");
    dialog.close();
    part("done").textContent = answer.done;
    setTimeout(() => part("done").textContent === answer.done && (part("done").textContent = ""), PATIENCE_MS);
  } else {
    Object.assign(part("refusal"), { hidden: false, textContent: answer.error });
  }
  await refresh();
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("button[data-order]");
  if (button instanceof HTMLElement) {
    ask(button);
  }
});
document.addEventListener("keydown", (event) => {
  const isTyping = dialog.open || event.target instanceof HTMLInputElement;
  if (/^\d$/.test(event.key) && !isTyping && !event.ctrlKey && !event.altKey && !event.metaKey) {
    /** @type {HTMLElement | null} */ (document.querySelector(`a[aria-keyshortcuts="${event.key}"]`))?.click();
  }
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
part("cancel").addEventListener("click", () => dialog.close());
setTimeout(follow, PAUSE_MS / 4);
