// Asks the server for news every few seconds, and draws the view that the URL names.

import { Answers } from "./answers.js";
import { explain, hasToken, Locked, request, setToken } from "./api.js";
import { html, patch } from "./dom.js";
import { roughly } from "./format.js";
import { History, total } from "./history.js";
import { hasEnded, jobNotices } from "./jobs.js";
import { lettersPage } from "./letters.js";
import { overviewPage } from "./overview.js";
import { badge, button, code, loading, notice, tabs, toolbar } from "./parts.js";
import { here, linkTo } from "./place.js";
import { warnings } from "./state.js";
import { unlock } from "./unlock.js";

/** @import { Child } from "./dom.js" */
/** @import { Overview, Scene, Topology } from "./types.js" */

const INTERVAL_MS = 2000;
const PATIENCE_MS = 15_000;

const history = new History();
const answers = new Answers(draw);
/** @type {{topology: Topology, overview: Overview} | undefined} */
let known;
/** @type {unknown} Why the last request failed, if it did. */
let trouble;
let timer = 0;
let rounds = 0;

async function poll() {
  clearTimeout(timer);
  rounds += 1;
  const round = rounds;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    // After a failure, the instance may be back with another topology.
    /** @type {Topology} */
    const topology = (!trouble && known?.topology) || (await request("topology", { signal }));
    /** @type {Overview} */
    const overview = await request("overview", { signal });
    if (round !== rounds) return;
    const lastEnded = (/** @type {Overview | undefined} */ it) =>
      it?.jobs
        .filter(hasEnded)
        .map(({ id }) => id)
        .join();
    const areLettersStale = trouble || lastEnded(overview) !== lastEnded(known?.overview);
    history.add(overview);
    [known, trouble] = [{ topology, overview }, undefined];
    if (areLettersStale) answers.forget();
  } catch (error) {
    if (round !== rounds) return;
    trouble = error;
  }
  if (!(trouble instanceof Locked)) timer = setTimeout(poll, INTERVAL_MS);
  draw();
}

/** @type {Scene["change"]} */
async function change(path, change) {
  await request(path, { change });
  await poll();
}

function lock() {
  setToken(null);
  location.reload();
}

function draw() {
  const place = here();
  const stages = known?.overview.stages ?? [];
  const stage = stages.find(({ name }) => name === place.stage) ?? stages[0];
  if (trouble instanceof Locked) return show([], [unlock(poll)]);
  const lost = trouble ? notice("bad", explain(trouble), "The console keeps trying.") : null;
  if (!known || !stage) return show([], [lost ?? loading("Connecting…")]);

  const scene = { ...known, stage, history, answers, change };
  const { notReady, jobs } = known.overview;
  const news = [
    lost,
    notReady && notice("warn", "This instance is not ready:", notReady),
    ...stages.flatMap(warnings),
    ...jobNotices(jobs, draw),
  ];
  const view = place.view === "letters" ? lettersPage(scene, place) : overviewPage(scene);
  document.title = `${known.topology.name} · onceflow`;
  show(bar(scene, place.view === "letters"), [
    html("div", { class: "stack", "aria-live": "polite" }, ...news),
    html("div", { class: trouble ? "stack stale" : "stack" }, ...view),
    footnote(known.topology),
  ]);
}

/**
 * @param {Scene} scene
 * @param {boolean} showsLetters
 */
function bar({ topology, overview, stage }, showsLetters) {
  const open = overview.stages.reduce((sum, { status }) => sum + (total(status, (it) => it.openLetters) ?? 0), 0);
  const views = tabs("Views", [
    { href: linkTo({ stage: stage.name }), isCurrent: !showsLetters, content: ["Overview"] },
    {
      href: linkTo({ view: "letters", stage: stage.name }),
      isCurrent: showsLetters,
      content: ["Dead letters", open > 0 && badge("bad", roughly(open))],
    },
  ]);
  const access = topology.canChange ? hasToken() && button("Lock", lock) : badge("plain", "Read-only");
  return [views, toolbar(trouble ? badge("bad", "Disconnected") : badge("good", "Live"), access)];
}

/** @param {Topology} topology */
function footnote({ canChange, version, release }) {
  const how = [
    "Read-only. To replay, discard and pause from here, set ",
    code("admin.token"),
    " in the topology file. ",
  ];
  return html("p", { class: "aside" }, ...(canChange ? [] : how), `Topology ${version} on onceflow ${release}.`);
}

/**
 * @param {Child[]} tools
 * @param {Child[]} contents
 */
function show(tools, contents) {
  const icon = html("img", { src: "icon.svg", alt: "", width: 24, height: 24 });
  const name = known && html("b", {}, known.topology.name);
  const brand = html("div", { class: "brand" }, icon, name ? "onceflow /" : "onceflow", name);
  const top = html("header", { class: "top" }, html("div", {}, brand, ...tools));
  const page = document.getElementById("page");
  if (page) patch(page, html("div", {}, top, html("main", { tabindex: -1 }, ...contents)));
}

addEventListener("hashchange", () => {
  draw();
  // The link that was followed may be gone, or have become another.
  if (!document.activeElement?.closest("nav, .graph")) document.querySelector("main")?.focus();
});
draw();
poll();
